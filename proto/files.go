package proto

import "time"

// The types of File.
const (
	TypeFile    = "file"
	TypeFolder  = "folder"
	TypeSymlink = "symlink"
	TypeOther   = "other"
)

// File describes a file or folder in a guest.
type File struct {
	Name       string    `json:"name"`
	Path       string    `json:"path"`
	PathBytes  []byte    `json:"path_base64,omitempty" doc:"The exact path, when it is not UTF-8"`
	Type       string    `json:"type" doc:"file, folder, symlink or other"`
	Size       int64     `json:"size"`
	Mode       string    `json:"mode" doc:"Permissions in octal"`
	UID        int       `json:"uid"`
	GID        int       `json:"gid"`
	ModifiedAt time.Time `json:"modified_at"`
	Target     string    `json:"target,omitempty" doc:"Where a symlink points"`

	Attributes map[string]string `json:"attributes,omitempty" doc:"Its extended attributes that start with user., without that"`
}

// FileList is one page of a folder, sorted by name.
type FileList struct {
	Files []File `json:"files"`
	Next  string `json:"next" doc:"Pass as after for the next page; empty on the last"`
}

// MoveFile asks for a rename.
type MoveFile struct {
	From      string `json:"from"`
	To        string `json:"to"`
	Overwrite bool   `json:"overwrite,omitempty"`
}

// FileEvent is one line of a watch. The first has the type ready.
type FileEvent struct {
	Type  string `json:"type" doc:"ready, create, write, remove, rename, chmod, overflow or error"`
	Path  string `json:"path,omitempty"`
	Error *Error `json:"error,omitempty"`
}

package sshserver

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"sync"

	"github.com/pkg/sftp"

	"github.com/carrel-vm/carrel/proto"
)

// localCopy is a guest's file while a client has it open. SFTP reads and writes at any offset, and the API moves whole
// files. So one that is written appears in the guest when it is closed, and not at all if the connection breaks.
type localCopy struct {
	*os.File
	files     *files
	path      string
	isWritten bool

	mu       sync.Mutex
	isBroken bool
	// given and stat are what is to be set once the file is there.
	given sftp.FileAttrFlags
	stat  sftp.FileStat
}

// Fileread implements sftp.FileReader.
func (f *files) Fileread(r *sftp.Request) (io.ReaderAt, error) { return f.open(r.Filepath, true) }

// Filewrite implements sftp.FileWriter.
func (f *files) Filewrite(r *sftp.Request) (io.WriterAt, error) { return f.OpenFile(r) }

// OpenFile implements sftp.OpenFileWriter.
func (f *files) OpenFile(r *sftp.Request) (sftp.WriterAtReaderAt, error) {
	flags := r.Pflags()
	_, err := f.follow(r.Filepath)
	exists := err == nil
	switch {
	case exists && flags.Excl:
		return nil, fs.ErrExist
	case !exists && (!flags.Creat || proto.CodeOf(err) != proto.NotFound):
		return nil, asStatus(err)
	}
	local, err := f.open(r.Filepath, exists && !flags.Trunc)
	if err != nil {
		return nil, err
	}
	local.isWritten = true
	f.writing.Store(r.Filepath, local)
	if stat := r.Attributes(); !exists && stat != nil {
		const umask = 0o022
		local.given.Permissions, local.stat.Mode = stat.Mode != 0, stat.Mode&^umask
	}
	return local, nil
}

func (f *files) open(name string, withContent bool) (*localCopy, error) {
	file, err := os.CreateTemp("", "carrel-sftp-")
	if err != nil {
		return nil, err
	}
	local := &localCopy{File: file, files: f, path: name}
	if !withContent {
		return local, nil
	}
	content, err := f.session.Open(f.ctx, name)
	if err == nil {
		defer content.Close()
		_, err = io.Copy(file, content)
	}
	if err != nil {
		_ = local.Close() // The first error says more.
		return nil, asStatus(err)
	}
	return local, nil
}

func (c *localCopy) setStat(r *sftp.Request) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	given, to := r.AttrFlags(), r.Attributes()
	if given.Permissions {
		c.given.Permissions, c.stat.Mode = true, to.Mode
	}
	if given.Acmodtime {
		c.given.Acmodtime, c.stat.Mtime = true, to.Mtime
	}
	if given.UidGid {
		c.given.UidGid, c.stat.UID, c.stat.GID = true, to.UID, to.GID
	}
	if given.Size {
		return c.Truncate(int64(to.Size))
	}
	return nil
}

func (c *localCopy) describe() (sftp.ListerAt, error) {
	info, err := c.Stat()
	if err != nil {
		return nil, err
	}
	return listing{{Name: path.Base(c.path), Type: proto.TypeFile, Size: info.Size(), Mode: "644", ModifiedAt: info.ModTime()}}, nil
}

// TransferError implements sftp.TransferError.
func (c *localCopy) TransferError(error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.isBroken = true
}

// Close sends the guest what was written.
func (c *localCopy) Close() (err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.files.writing.CompareAndDelete(c.path, c)
	if c.isWritten && !c.isBroken {
		err = c.send()
	}
	if cleaned := errors.Join(c.File.Close(), os.Remove(c.Name())); err == nil {
		return cleaned
	}
	return err
}

func (c *localCopy) send() error {
	const whole, usualMode = 1 << 62, 0o644
	before, missing := c.files.session.Stat(c.files.ctx, c.path)
	if c.stat.Mode&0o7777 == usualMode && (missing != nil || before.Mode == "0644") {
		c.given.Permissions = false // That spares a command.
	}
	if err := c.files.session.Write(c.files.ctx, c.path, io.NewSectionReader(c.File, 0, whole)); err != nil {
		return asStatus(err)
	}
	return c.files.setStat(c.path, c.given, &c.stat)
}

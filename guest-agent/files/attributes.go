package files

import (
	"errors"
	"io/fs"
	"strings"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"github.com/carrel-vm/carrel/proto"
)

const (
	userNamespace = "user."
	// mostAttributeBytes is what ext4 holds for one file.
	mostAttributeBytes = 4096
)

// attributesOf reads those of a file's extended attributes that are its users', and are text.
func attributesOf(path string) (attributes map[string]string) {
	if size, err := unix.Llistxattr(path, nil); err != nil || size == 0 {
		return nil
	}
	names, value := make([]byte, mostAttributeBytes), make([]byte, mostAttributeBytes)
	size, _ := unix.Llistxattr(path, names) // The file may have been taken away.
	room := mostAttributeBytes
	for name := range strings.SplitSeq(string(names[:max(0, size)]), "\x00") {
		short, isUsers := strings.CutPrefix(name, userNamespace)
		if !isUsers {
			continue
		}
		size, err := unix.Lgetxattr(path, name, value)
		if err != nil || size > room || !utf8.Valid(value[:size]) {
			continue
		}
		if attributes == nil {
			attributes = map[string]string{}
		}
		attributes[short] = string(value[:size])
		room -= size
	}
	return attributes
}

// SetAttributes changes some of the extended attributes that are a file's users'. A nil value removes one.
func SetAttributes(path string, changes map[string]*string) error {
	// Those that go make room for the others.
	for name, value := range changes {
		if value == nil {
			if err := unix.Removexattr(path, userNamespace+name); err != nil && !errors.Is(err, unix.ENODATA) {
				return &fs.PathError{Op: "remove an attribute of", Path: path, Err: err}
			}
		}
	}
	for name, value := range changes {
		if value == nil {
			continue
		}
		err := unix.Setxattr(path, userNamespace+name, []byte(*value), 0)
		if errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.E2BIG) || errors.Is(err, unix.ERANGE) {
			return proto.Errorf(proto.TooLarge, "%q has no room for the attribute %s", path, proto.Quote(name))
		}
		if err != nil {
			return &fs.PathError{Op: "set an attribute of", Path: path, Err: err}
		}
	}
	return nil
}

package vm

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
)

// maxFrame is more than any card sends.
const maxFrame = 4096 + 65536

type datagrams struct {
	io.ReadWriteCloser
	in, out []byte
}

// Datagrams makes a NIC of a socket on which each read and each write is one frame.
func Datagrams(socket io.ReadWriteCloser) NIC {
	return &datagrams{ReadWriteCloser: socket, in: make([]byte, maxFrame)}
}

func (d *datagrams) Receive() ([]byte, error) {
	n, err := d.Read(d.in)
	return d.in[:max(n, 0)], err
}

func (d *datagrams) Send(parts ...[]byte) error {
	d.out = d.out[:0]
	for _, part := range parts {
		d.out = append(d.out, part...)
	}
	_, err := d.Write(d.out)
	return err
}

// Rebased is a disk's layers, by name or by path, after a Rebase. If that fails they are as they were.
func Rebased(layers, run []string, merged string) ([]string, error) {
	start := slices.IndexFunc(layers, func(layer string) bool { return filepath.Base(layer) == filepath.Base(run[0]) })
	if start < 1 || start+len(run) >= len(layers)-1 {
		return layers, fmt.Errorf("the layers from %s do not lie between frozen layers of this VM", run[0])
	}
	return slices.Concat(layers[:start], []string{merged}, layers[start+len(run):]), nil
}

// Names are those of the files.
func Names(paths []string) []string {
	names := make([]string, len(paths))
	for i, path := range paths {
		names[i] = filepath.Base(path)
	}
	return names
}

// Sync makes files and folders outlast the host's power, in order.
func Sync(paths ...string) error {
	for _, path := range paths {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		if err := errors.Join(file.Sync(), file.Close()); err != nil {
			return err
		}
	}
	return nil
}

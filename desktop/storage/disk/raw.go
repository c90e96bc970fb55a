package disk

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
)

// Expand fills an empty file with what the layers, lowest first, read as. It leaves holes for zeros.
func Expand(ctx context.Context, raw *os.File, layers []string) error {
	from, err := openStack(layers)
	if err != nil {
		return err
	}
	defer from.close()
	buf := make([]byte, clusterSize)
	for index := 0; uint64(index)*tableSpan < from[0].size; index++ {
		has, err := from.has(index)
		for i := 0; has && i < tableEntries && err == nil; i++ {
			var data []byte
			if data, err = from.read(index, i, buf); data != nil && err == nil && !bytes.Equal(data, zeros) {
				_, err = raw.WriteAt(data, int64(index)*tableSpan+int64(i)*clusterSize)
			}
		}
		if err != nil {
			return err
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
	}
	return raw.Truncate(int64(from[0].size))
}

// Difference writes the layer that makes some others, lowest first, read as a raw file does.
// The file is one that Expand made of them, or there are none.
func Difference(ctx context.Context, path string, raw *os.File, layers []string) error {
	below, err := openStack(layers)
	if err != nil {
		return err
	}
	defer below.close()
	top, err := openSource(raw, true)
	if err != nil {
		return err
	}
	buf := make([]byte, clusterSize)
	return write(ctx, path, top.size, stack{top}, func(index, i int, data []byte) (bool, error) {
		was, err := below.read(index, i, buf)
		if was == nil {
			was = zeros
		}
		return bytes.Equal(data, was), err
	})
}

// CopySparse leaves holes where the source has zeros, as most of an empty file system is.
func CopySparse(target *os.File, source io.Reader) error {
	block := make([]byte, clusterSize)
	for size := int64(0); ; {
		n, err := source.Read(block)
		if !bytes.Equal(block[:n], zeros[:n]) {
			if _, err := target.WriteAt(block[:n], size); err != nil {
				return err
			}
		}
		size += int64(n)
		if errors.Is(err, io.EOF) {
			return target.Truncate(size)
		}
		if err != nil {
			return err
		}
	}
}

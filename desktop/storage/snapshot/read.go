package snapshot

import (
	"errors"
	"os"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/carrel-vm/carrel/desktop/storage/crypt"
	"github.com/carrel-vm/carrel/desktop/vm"
)

// ReadMemory passes write each page of a stack once, from the highest layer that has it, checked
// against its hash. sizeMB is the size of the memory.
func (l *Layers) ReadMemory(stack []Layer, sizeMB int, write vm.PageWriter) error {
	return l.readPages(stack, make([]bool, sizeMB<<20/vm.PageSize), write)
}

// readPages is ReadMemory for the pages that are not yet seen, and marks them.
func (l *Layers) readPages(stack []Layer, seen []bool, write vm.PageWriter) error {
	r := pageReader{seen: seen, buffers: blocks.Get().(*buffers), write: write}
	defer blocks.Put(r.buffers)
	for _, layer := range slices.Backward(stack) {
		x, err := l.index(layer)
		if err != nil {
			return err
		}
		if err := r.readLayer(l.Path(layer.ID), x); errors.Is(err, errBadPage) {
			return damaged("a page of layer %s does not match its checksum", layer.ID)
		} else if err != nil {
			return err
		}
	}
	return nil
}

var errBadPage = errors.New("bad page")

type pageReader struct {
	seen    []bool
	buffers *buffers
	write   vm.PageWriter
}

func (r *pageReader) readLayer(path string, x *index) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	var offset int64
	for i, stored := range x.stored {
		entries := x.entries[i*blockPages : min((i+1)*blockPages, len(x.entries))]
		isPastEnd := func(e entry) bool { return int(e.page) >= len(r.seen) }
		if slices.ContainsFunc(entries, isPastEnd) || int(stored) > len(entries)*vm.PageSize {
			return errBadPage
		}
		if slices.ContainsFunc(entries, func(e entry) bool { return !r.seen[e.page] }) {
			if err := r.readBlock(file, x.key, offset, int(stored), entries); err != nil {
				return err
			}
		}
		offset += int64(stored)
		if x.key != nil {
			offset += crypt.Overhead
		}
	}
	return nil
}

func (r *pageReader) readBlock(file *os.File, key *crypt.Key, offset int64, stored int, entries []entry) error {
	var block []byte
	var err error
	if key == nil && stored == len(entries)*vm.PageSize {
		block, err = r.readPlain(file, offset, entries)
	} else {
		block, err = r.readCoded(file, key, offset, stored, len(entries))
	}
	if err != nil || len(block) != len(entries)*vm.PageSize {
		return errBadPage
	}
	pages := make([]uint32, 0, len(entries))
	for i, e := range entries {
		data := block[i*vm.PageSize:][:vm.PageSize]
		if r.seen[e.page] {
			continue
		}
		if xxhash.Sum64(data) != e.hash {
			return errBadPage
		}
		if len(pages) < i {
			copy(block[len(pages)*vm.PageSize:], data)
		}
		pages, r.seen[e.page] = append(pages, e.page), true
	}
	return r.write(pages, block[:len(pages)*vm.PageSize])
}

// readPlain reads only those of a block's pages that are wanted, each to its place.
func (r *pageReader) readPlain(file *os.File, offset int64, entries []entry) ([]byte, error) {
	block := r.buffers.plain[:len(entries)*vm.PageSize]
	for first := 0; first < len(entries); first++ {
		end := first
		for end < len(entries) && !r.seen[entries[end].page] {
			end++
		}
		if _, err := file.ReadAt(block[first*vm.PageSize:end*vm.PageSize], offset+int64(first)*vm.PageSize); err != nil {
			return nil, err
		}
		first = end
	}
	return block, nil
}

// readCoded reads a whole block that is encrypted, compressed or both.
func (r *pageReader) readCoded(file *os.File, key *crypt.Key, offset int64, stored, pages int) (_ []byte, err error) {
	block := r.buffers.compressed[:stored]
	sealed := r.buffers.encrypted[:stored+crypt.Overhead]
	if key == nil {
		_, err = file.ReadAt(block, offset)
	} else if _, err = file.ReadAt(sealed, offset); err == nil {
		block, err = key.Open(block[:0], sealed, "block")
	}
	if err != nil || stored == pages*vm.PageSize {
		return block, err
	}
	return decoder().DecodeAll(block, r.buffers.plain[:0])
}

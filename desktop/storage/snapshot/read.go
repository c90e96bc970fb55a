package snapshot

import (
	"cmp"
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

// maxDecoders bounds the blocks that one reading decodes at once. Each has buffers of its own.
const maxDecoders = 4

// wantedBlock is a block of a layer that has some pages to be read.
type wantedBlock struct {
	layer   string
	file    *os.File
	key     *crypt.Key
	offset  int64
	stored  int
	entries []entry
	// wanted says which of the entries no higher layer has.
	wanted [blockPages]bool
}

// decodedBlock has the wanted pages of a block. Its data is in its buffers.
type decodedBlock struct {
	vm.Pages
	buffers *buffers
	err     error
}

// readPages is ReadMemory for the pages that are not yet seen, and marks them.
func (l *Layers) readPages(stack []Layer, seen []bool, write vm.PageWriter) error {
	var wanted []wantedBlock
	for _, layer := range slices.Backward(stack) {
		x, err := l.index(layer)
		if err != nil {
			return err
		}
		file, err := os.Open(l.Path(layer.ID))
		if err != nil {
			return err
		}
		defer file.Close()
		found, err := blocksOf(wantedBlock{layer: layer.ID, file: file, key: x.key}, x, seen)
		if err != nil {
			return err
		}
		wanted = append(wanted, found...)
	}
	return decodeInOrder(wanted, write)
}

// blocksOf lists a layer's blocks that have pages which are not yet seen, and marks those. Each starts as a copy of next.
func blocksOf(next wantedBlock, x *index, seen []bool) (found []wantedBlock, _ error) {
	for i, stored := range x.stored {
		block := next
		block.stored, block.entries = int(stored), x.entries[i*blockPages:min((i+1)*blockPages, len(x.entries))]
		isPastEnd := func(e entry) bool { return int(e.page) >= len(seen) }
		if slices.ContainsFunc(block.entries, isPastEnd) || block.stored > len(block.entries)*vm.PageSize {
			return nil, block.damaged()
		}
		for i, e := range block.entries {
			block.wanted[i], seen[e.page] = !seen[e.page], true
		}
		if slices.Contains(block.wanted[:], true) {
			found = append(found, block)
		}
		next.offset += int64(stored)
		if x.key != nil {
			next.offset += crypt.Overhead
		}
	}
	return found, nil
}

// decodeInOrder writes each block while the next few are being decoded. A session's block is decrypted whole, however few
// of its pages are wanted, and a hop between snapshots wants a few from each of many.
func decodeInOrder(wanted []wantedBlock, write vm.PageWriter) (err error) {
	var ahead []chan decodedBlock
	for len(ahead) > 0 || len(wanted) > 0 && err == nil {
		for ; len(ahead) < maxDecoders && len(wanted) > 0 && err == nil; wanted = wanted[1:] {
			block, done := &wanted[0], make(chan decodedBlock, 1)
			ahead = append(ahead, done)
			go func() { done <- block.decode() }()
		}
		block := <-ahead[0]
		ahead = ahead[1:]
		if err = cmp.Or(err, block.err); err == nil {
			err = write(block.Numbers, block.Data)
		}
		blocks.Put(block.buffers)
	}
	return err
}

func (b *wantedBlock) damaged() error {
	return damaged("a page of layer %s does not match its checksum", b.layer)
}

// decode checks the wanted pages, and moves them together.
func (b *wantedBlock) decode() decodedBlock {
	decoded := decodedBlock{buffers: blocks.Get().(*buffers)}
	read := b.readCoded
	if b.key == nil && b.stored == len(b.entries)*vm.PageSize {
		read = b.readPlain
	}
	block, err := read(decoded.buffers)
	if err != nil || len(block) != len(b.entries)*vm.PageSize {
		decoded.err = b.damaged()
		return decoded
	}
	pages := make([]uint32, 0, len(b.entries))
	for i, e := range b.entries {
		if !b.wanted[i] {
			continue
		}
		data := block[i*vm.PageSize:][:vm.PageSize]
		if xxhash.Sum64(data) != e.hash {
			decoded.err = b.damaged()
			return decoded
		}
		if len(pages) < i {
			copy(block[len(pages)*vm.PageSize:], data)
		}
		pages = append(pages, e.page)
	}
	decoded.Pages = vm.Pages{Numbers: pages, Data: block[:len(pages)*vm.PageSize]}
	return decoded
}

// readPlain reads only those of a block's pages that are wanted, each to its place.
func (b *wantedBlock) readPlain(into *buffers) ([]byte, error) {
	block := into.plain[:len(b.entries)*vm.PageSize]
	for first := 0; first < len(b.entries); first++ {
		end := first
		for end < len(b.entries) && b.wanted[end] {
			end++
		}
		if _, err := b.file.ReadAt(block[first*vm.PageSize:end*vm.PageSize], b.offset+int64(first)*vm.PageSize); err != nil {
			return nil, err
		}
		first = end
	}
	return block, nil
}

// readCoded reads a whole block that is encrypted, compressed or both.
func (b *wantedBlock) readCoded(into *buffers) (_ []byte, err error) {
	block := into.compressed[:b.stored]
	sealed := into.encrypted[:b.stored+crypt.Overhead]
	if b.key == nil {
		_, err = b.file.ReadAt(block, b.offset)
	} else if _, err = b.file.ReadAt(sealed, b.offset); err == nil {
		block, err = b.key.Open(block[:0], sealed, "block")
	}
	if err != nil || b.stored == len(b.entries)*vm.PageSize {
		return block, err
	}
	return decoder().DecodeAll(block, into.plain[:0])
}

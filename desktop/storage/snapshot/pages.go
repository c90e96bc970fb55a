package snapshot

import (
	"cmp"
	"encoding/binary"
	"os"
	"slices"
	"sync"

	"github.com/cespare/xxhash/v2"
	"github.com/klauspost/compress/zstd"

	"github.com/carrel-vm/carrel/desktop/storage/crypt"
	"github.com/carrel-vm/carrel/desktop/vm"
)

// A memory layer is blocks of pages, then an index, then the number of pages. See docs/design/formats.md.
const (
	blockPages = 128
	blockSize  = blockPages * vm.PageSize
	entrySize  = 12
	// maxMemoryMB stands in where the size of a layer's memory is not known.
	maxMemoryMB = 1 << 20
)

var (
	zeroHash = xxhash.Sum64(make([]byte, vm.PageSize))
	// Neither constructor fails with these options.
	encoder = sync.OnceValue(func() *zstd.Encoder {
		e, _ := zstd.NewWriter(
			nil,
			zstd.WithEncoderLevel(zstd.SpeedFastest),
			zstd.WithEncoderCRC(false),
			zstd.WithWindowSize(blockSize),
		)
		return e
	})
	decoder = sync.OnceValue(func() *zstd.Decoder {
		d, _ := zstd.NewReader(nil, zstd.WithDecodeAllCapLimit(true))
		return d
	})
	blocks = sync.Pool{New: func() any { return new(buffers) }}
)

// buffers hold a block in each of its forms.
type buffers struct {
	plain, compressed [blockSize]byte
	encrypted         [blockSize + crypt.Overhead]byte
}

// Storing says how a memory layer is written.
type Storing struct {
	Compress bool
	// Private gives it a key, and encrypts it.
	Private bool
}

// cipher is nil for a layer that has no key.
func (layer Layer) cipher() (*crypt.Key, error) {
	if layer.Key == "" {
		return nil, nil
	}
	return crypt.Parse(layer.Key)
}

type entry struct {
	page uint32
	hash uint64
}

// index is a memory layer's table of contents.
type index struct {
	// entries are in the order of the file; sorted has them by page.
	entries, sorted []entry
	// stored is the size of each block in the file. A block of its full size is not compressed.
	stored []uint32
	// key is optional. With it, each block takes crypt.Overhead more.
	key *crypt.Key
}

func (x *index) sort() *index {
	byPage := func(a, b entry) int { return cmp.Compare(a.page, b.page) }
	x.sorted = x.entries
	if !slices.IsSortedFunc(x.entries, byPage) {
		x.sorted = slices.SortedFunc(slices.Values(x.entries), byPage)
	}
	return x
}

func (x *index) find(page uint32) (uint64, bool) {
	i, found := slices.BinarySearchFunc(x.sorted, page, func(e entry, page uint32) int {
		return cmp.Compare(e.page, page)
	})
	if !found {
		return 0, false
	}
	return x.sorted[i].hash, true
}

func (x *index) encode() []byte {
	out := make([]byte, 0, entrySize*len(x.entries)+4*len(x.stored)+4)
	for _, e := range x.entries {
		out = binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint32(out, e.page), e.hash)
	}
	for _, size := range x.stored {
		out = binary.LittleEndian.AppendUint32(out, size)
	}
	if x.key != nil {
		out = x.key.Seal(nil, out, "index")
	}
	return binary.LittleEndian.AppendUint32(out, uint32(len(x.entries)))
}

func (l *Layers) index(layer Layer) (x *index, err error) {
	l.update(layer.ID, func(s *layerState) { x = s.index })
	if x != nil {
		return x, nil
	}
	file, err := os.Open(l.Path(layer.ID))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	bad := damaged("the index of layer %s does not match its checksum", layer.ID)
	data := make([]byte, 4)
	if _, err := file.ReadAt(data, layer.Size-4); err != nil {
		return nil, bad
	}
	pages := int64(binary.LittleEndian.Uint32(data))
	size := entrySize*pages + 4*((pages+blockPages-1)/blockPages) + 4
	key, err := layer.cipher()
	if key != nil {
		size += crypt.Overhead
	}
	if size > layer.Size || err != nil {
		return nil, bad
	}
	data = make([]byte, size)
	if _, err := file.ReadAt(data, layer.Size-size); err != nil || sum(data) != layer.Sum {
		return nil, bad
	}
	data = data[:size-4]
	if key != nil {
		if data, err = key.Open(nil, data, "index"); err != nil {
			return nil, bad
		}
	}
	x = &index{entries: make([]entry, pages), key: key}
	for i := range x.entries {
		x.entries[i] = entry{binary.LittleEndian.Uint32(data), binary.LittleEndian.Uint64(data[4:])}
		data = data[entrySize:]
	}
	for ; len(data) > 0; data = data[4:] {
		x.stored = append(x.stored, binary.LittleEndian.Uint32(data))
	}
	x.sort()
	l.update(layer.ID, func(s *layerState) { s.index = x })
	return x, nil
}

// pageWriter writes a memory layer.
type pageWriter struct {
	file     *os.File
	compress bool
	index    index
	buffers  *buffers
	filled   int
	size     int64
}

// writeMemory makes a layer of the pages that fill adds.
func (l *Layers) writeMemory(hold *Hold, how Storing, fill func(*pageWriter) error) (Layer, error) {
	id := hold.New(KindMemory)
	layer := Layer{ID: id}
	if how.Private {
		layer = layer.Private()
	}
	key, err := layer.cipher()
	if err != nil {
		return Layer{}, err
	}
	file, err := os.OpenFile(l.Path(id), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return Layer{}, err
	}
	defer file.Close()
	w := &pageWriter{file: file, compress: how.Compress, index: index{key: key}, buffers: blocks.Get().(*buffers)}
	defer blocks.Put(w.buffers)
	if err := cmp.Or(fill(w), w.flush()); err != nil {
		return Layer{}, err
	}
	table := w.index.encode()
	if _, err := file.Write(table); err != nil {
		return Layer{}, err
	}
	info, err := file.Stat()
	if err != nil {
		return Layer{}, err
	}
	x := (&index{entries: w.index.entries, stored: w.index.stored, key: key}).sort()
	l.update(id, func(s *layerState) { s.index, s.verified = x, info.ModTime() })
	layer.Size, layer.Sum = w.size+int64(len(table)), sum(table)
	return layer, file.Close()
}

func (w *pageWriter) add(e entry, data []byte) error {
	w.index.entries = append(w.index.entries, e)
	w.filled += copy(w.buffers.plain[w.filled:], data)
	if w.filled == blockSize {
		return w.flush()
	}
	return nil
}

func (w *pageWriter) flush() error {
	block := w.buffers.plain[:w.filled]
	w.filled = 0
	if len(block) == 0 {
		return nil
	}
	if w.compress {
		if small := encoder().EncodeAll(block, w.buffers.compressed[:0]); len(small) < len(block) {
			block = small
		}
	}
	w.index.stored = append(w.index.stored, uint32(len(block)))
	if w.index.key != nil {
		block = w.index.key.Seal(w.buffers.encrypted[:0], block, "block")
	}
	w.size += int64(len(block))
	_, err := w.file.Write(block)
	return err
}

// AddMemory stores those of a capture's pages that differ from the stack below, and returns the layer
// and how many bytes of pages it left out.
func (l *Layers) AddMemory(
	hold *Hold,
	below []Layer,
	capture *vm.Capture,
	how Storing,
) (layer Layer, same int64, err error) {
	var indexes []*index
	for _, layer := range slices.Backward(below) {
		x, err := l.index(layer)
		if err != nil {
			return Layer{}, 0, err
		}
		indexes = append(indexes, x)
	}
	hashBelow := func(page uint32) uint64 {
		for _, x := range indexes {
			if hash, found := x.find(page); found {
				return hash
			}
		}
		return zeroHash
	}
	layer, err = l.writeMemory(hold, how, func(w *pageWriter) error {
		return capture.Each(func(page uint32, data []byte) error {
			hash := xxhash.Sum64(data)
			if hash != hashBelow(page) {
				return w.add(entry{page, hash}, data)
			}
			same += vm.PageSize
			return nil
		})
	})
	return layer, same, err
}

package capture

import (
	"bytes"
	"encoding/binary"
	"hash/adler32"
	"hash/crc32"
	"image"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/klauspost/compress/flate"
)

// A PNG's pixels are one deflate stream, but a stream may be made of pieces that do not refer to each
// other. Each band is such a piece, in a chunk of its own, so bands compress in parallel and an
// unchanged band is used again as it is.

const (
	compressionLevel = 2
	filterSub        = 1
	filterUp         = 2
)

// band is a compressed band of a picture.
type band struct {
	chunk []byte
	// adler and size describe the bytes before compression.
	adler uint32
	size  int
	// version is that of the mirror when the band was compressed.
	version Version
}

type compressor struct {
	deflate  *flate.Writer
	filtered []byte
	out      bytes.Buffer
}

var compressors = sync.Pool{New: func() any {
	deflate, _ := flate.NewWriter(nil, compressionLevel) // The level is valid.
	return &compressor{deflate: deflate}
}}

func (c *compressor) compress(p picture, index int) band {
	first := index * bandHeight
	end := min((index+1)*bandHeight, p.height)
	rowSize := 1 + 3*p.width
	c.filtered = slices.Grow(c.filtered[:0], (end-first)*rowSize)[:(end-first)*rowSize]
	for y := first; y < end; y++ {
		out, row := c.filtered[(y-first)*rowSize:][:rowSize], p.row(y)
		// A band's first row may not look at the row above, which belongs to another band.
		if y == first {
			out[0] = filterSub
			copy(out[1:], row[:3])
			subtract(out[4:], row[3:], row)
		} else {
			out[0] = filterUp
			subtract(out[1:], row, p.row(y-1))
		}
	}
	c.out.Reset()
	c.deflate.Reset(&c.out)
	// Writes to a buffer do not fail. Flush ends the piece on a byte boundary.
	_, _ = c.deflate.Write(c.filtered)
	_ = c.deflate.Flush()
	return band{
		chunk: appendChunk(nil, "IDAT", c.out.Bytes()),
		adler: adler32.Checksum(c.filtered),
		size:  len(c.filtered),
	}
}

// subtract sets out to a minus b, byte by byte, eight bytes at a time.
func subtract(out, a, b []byte) {
	const high = 0x8080808080808080
	for ; len(a) >= 8 && len(b) >= 8 && len(out) >= 8; out, a, b = out[8:], a[8:], b[8:] {
		x, y := binary.LittleEndian.Uint64(a), binary.LittleEndian.Uint64(b)
		binary.LittleEndian.PutUint64(out, ((x|high)-(y&^high))^((x^^y)&high))
	}
	for i := range a {
		out[i] = a[i] - b[i]
	}
}

// compressBands fills in the bands at the given indexes.
func compressBands(p picture, bands []band, indexes []int) {
	inParallel(len(indexes), func(n int) {
		c := compressors.Get().(*compressor)
		defer compressors.Put(c)
		bands[indexes[n]] = c.compress(p, indexes[n])
	})
}

// inParallel works on some bands, by number, with more goroutines if there are enough to be worth it.
func inParallel(count int, work func(n int)) {
	var next atomic.Int64
	takeTurns := func() {
		for n := next.Add(1) - 1; n < int64(count); n = next.Add(1) - 1 {
			work(int(n))
		}
	}
	var helpers sync.WaitGroup
	for range min(runtime.GOMAXPROCS(0), count/4) - 1 {
		helpers.Go(takeTurns)
	}
	takeTurns()
	helpers.Wait()
}

// EncodePNG encodes an opaque picture.
func EncodePNG(img *image.RGBA) []byte { return encodePNG(fromImage(img)) }

func encodePNG(p picture) []byte {
	bands, all := make([]band, p.bandCount()), make([]int, p.bandCount())
	for i := range all {
		all[i] = i
	}
	compressBands(p, bands, all)
	return assemblePNG(p, bands)
}

func assemblePNG(p picture, bands []band) []byte {
	size, adler := 128, uint32(1)
	for _, b := range bands {
		size, adler = size+len(b.chunk), combineAdler(adler, b.adler, b.size)
	}
	const depth, truecolour = 8, 2
	header := binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(nil, uint32(p.width)), uint32(p.height))
	out := append(make([]byte, 0, size), "\x89PNG\r\n\x1a\n"...)
	out = appendChunk(out, "IHDR", append(header, depth, truecolour, 0, 0, 0))
	out = appendChunk(out, "IDAT", []byte{0x78, 0x01}) // zlib's header.
	for _, b := range bands {
		out = append(out, b.chunk...)
	}
	// An empty final block, then zlib's checksum.
	out = appendChunk(out, "IDAT", binary.BigEndian.AppendUint32([]byte{0x03, 0x00}, adler))
	return appendChunk(out, "IEND", nil)
}

func appendChunk(out []byte, kind string, data []byte) []byte {
	out = binary.BigEndian.AppendUint32(slices.Grow(out, len(data)+12), uint32(len(data)))
	start := len(out)
	out = append(append(out, kind...), data...)
	return binary.BigEndian.AppendUint32(out, crc32.ChecksumIEEE(out[start:]))
}

// combineAdler gives the Adler-32 of two strings laid end to end, from theirs and the second's length.
func combineAdler(first, second uint32, secondSize int) uint32 {
	const modulus = 65521
	a1 := uint64(first & 0xffff)
	b1 := uint64(first >> 16)
	a2 := uint64(second & 0xffff)
	b2 := uint64(second >> 16)
	a := (a1 + a2 + modulus - 1) % modulus
	b := (b1 + b2 + uint64(secondSize)*(a1+modulus-1)) % modulus
	return uint32(b<<16 | a)
}

package capture

import (
	"bytes"
	"encoding/binary"
	"image"
	"image/jpeg"
)

// A JPEG's blocks are 16 rows high, as a band is, and after a restart marker they do not refer to those before. So
// each band is encoded as a picture of its own, and an unchanged one is used again as it is.

const (
	markerFrame, markerScan, markerEnd    = 0xc0, 0xda, 0xd9
	markerRestart, markerRestartInterval  = 0xd0, 0xdd
	jpegBlockSide, restartMarkers, marker = 16, 8, 0xff
)

// jpegBand is a band as a whole JPEG.
type jpegBand struct {
	data    []byte
	quality int
	// version is that of the surface when the band was encoded.
	version Version
}

// jpeg encodes the whole picture.
func (s *surface) jpeg(quality int) []byte {
	if len(s.jpegBands) != len(s.bands) {
		s.jpegBands = make([]jpegBand, len(s.bands))
	}
	var stale []int
	for i, b := range s.jpegBands {
		if b.quality != quality || !s.changedIn(i, b.version).Empty() {
			stale = append(stale, i)
		}
	}
	inParallel(len(stale), func(n int) {
		i := stale[n]
		box := image.Rect(0, i*bandHeight, s.picture.width, (i+1)*bandHeight).Intersect(s.picture.bounds())
		var out bytes.Buffer
		// It fails only for a picture that is larger than any screen.
		_ = jpeg.Encode(&out, s.picture.crop(box).toImage(), &jpeg.Options{Quality: quality})
		s.jpegBands[i] = jpegBand{out.Bytes(), quality, s.version}
	})
	return assembleJPEG(s.picture, s.jpegBands)
}

func assembleJPEG(p picture, bands []jpegBand) []byte {
	first, size := bands[0].data, 0
	for _, b := range bands {
		size += len(b.data)
	}
	// The bands' headers differ only in the height, which follows the frame's length and precision.
	frame, _ := findSegment(first, markerFrame)
	scan, blocks := findSegment(first, markerScan)
	out := append(make([]byte, 0, size+8), first[:scan]...)
	binary.BigEndian.PutUint16(out[frame+5:], uint16(p.height))
	out = append(out, marker, markerRestartInterval, 0, 4)
	out = binary.BigEndian.AppendUint16(out, uint16((p.width+jpegBlockSide-1)/jpegBlockSide))
	out = append(out, first[scan:blocks]...)
	for i, b := range bands {
		if i > 0 {
			out = append(out, marker, byte(markerRestart+(i-1)%restartMarkers))
		}
		out = append(out, b.data[blocks:len(b.data)-2]...)
	}
	return append(out, marker, markerEnd)
}

// findSegment gives the extent of one that the encoder's header is known to have.
func findSegment(data []byte, kind byte) (from, to int) {
	for from = 2; ; from = to {
		to = from + 2 + int(binary.BigEndian.Uint16(data[from+2:]))
		if data[from+1] == kind {
			return from, to
		}
	}
}

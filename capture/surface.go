package capture

import (
	"bytes"
	"image"
	"slices"

	"github.com/carrel-vm/carrel/proto/guest"
)

// Changes are tracked in tiles. A row of tiles is a band, the unit of PNG compression.
const (
	tileWidth  = 64
	bandHeight = 16
)

// surface is a picture that knows when each part of it last changed.
type surface struct {
	picture picture
	version Version
	// tiles holds the version in which each tile last changed, row by row.
	tiles []Version
	bands []band
	// jpegBands is empty until a JPEG is asked for.
	jpegBands []jpegBand
}

func (s *surface) columns() int { return (s.picture.width + tileWidth - 1) / tileWidth }

func (s *surface) size() guest.Size {
	return guest.Size{Width: s.picture.width, Height: s.picture.height}
}

func (s *surface) resize(size guest.Size, next Version) {
	s.picture = newPicture(size.Width, size.Height)
	s.bands = make([]band, s.picture.bandCount())
	s.jpegBands = nil
	s.tiles = slices.Repeat([]Version{next}, s.columns()*len(s.bands))
	s.version = next
}

// put writes part of a row. Where that changes a pixel, the version becomes next.
func (s *surface) put(y, left int, rgb []byte, next Version) {
	row := s.picture.row(y)
	tiles := s.tiles[y/bandHeight*s.columns():]
	right := left + len(rgb)/3
	for x := left; x < right; {
		end := min(right, (x/tileWidth+1)*tileWidth)
		if piece := rgb[3*(x-left) : 3*(end-left)]; !bytes.Equal(row[3*x:3*end], piece) {
			copy(row[3*x:], piece)
			tiles[x/tileWidth], s.version = next, next
		}
		x = end
	}
}

// paste is put for each row of a picture.
func (s *surface) paste(at image.Point, p picture, next Version) {
	for y := range p.height {
		s.put(at.Y+y, at.X, p.row(y), next)
	}
}

// changedIn is the part of a band that has changed since a version.
func (s *surface) changedIn(band int, since Version) image.Rectangle {
	var box image.Rectangle
	for column, version := range s.tiles[band*s.columns() : (band+1)*s.columns()] {
		if version > since {
			box = box.Union(image.Rect(column*tileWidth, band*bandHeight, (column+1)*tileWidth, (band+1)*bandHeight))
		}
	}
	return box.Intersect(s.picture.bounds())
}

// changes gives one box for each run of changed bands.
func (s *surface) changes(since Version) (boxes []image.Rectangle) {
	var run image.Rectangle
	for band := range len(s.bands) + 1 {
		var box image.Rectangle
		if band < len(s.bands) {
			box = s.changedIn(band, since)
		}
		if run = run.Union(box); box.Empty() && !run.Empty() {
			boxes, run = append(boxes, run), image.Rectangle{}
		}
	}
	return boxes
}

// png encodes a part of the screen. For the whole of it, only the bands that have changed are compressed.
func (s *surface) png(box image.Rectangle) []byte {
	if box != s.picture.bounds() {
		return encodePNG(s.picture.crop(box))
	}
	var stale []int
	for i, b := range s.bands {
		if !s.changedIn(i, b.version).Empty() {
			stale = append(stale, i)
		}
	}
	compressBands(s.picture, s.bands, stale)
	for _, i := range stale {
		s.bands[i].version = s.version
	}
	return assemblePNG(s.picture, s.bands)
}

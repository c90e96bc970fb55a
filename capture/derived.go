package capture

import (
	"image"
	"image/draw"

	"github.com/carrel-vm/carrel/proto/guest"
)

// Models are sent the same kind of screenshot step after step. So each stage of one is kept as a surface, and only what
// has changed in the stage before is done again.

// pointed is a surface with the pointer drawn on it.
type pointed struct {
	surface
	// from is the version of the screen that it shows, and pointer where the pointer is.
	from    Version
	pointer image.Rectangle
}

func (p *pointed) follow(screen *surface, cursor guest.Cursor) *surface {
	next := p.version + 1
	if p.size() != screen.size() {
		p.resize(screen.size(), next)
		p.from = 0
	}
	for _, box := range append(screen.changes(p.from), p.pointer.Intersect(screen.picture.bounds())) {
		p.paste(box.Min, screen.picture.crop(box), next)
	}
	p.from = screen.version

	pointer := &image.RGBA{Pix: cursor.Pixels, Stride: 4 * cursor.Width}
	pointer.Rect = image.Rect(0, 0, cursor.Width, cursor.Height).Add(image.Pt(cursor.X, cursor.Y))
	p.pointer = pointer.Rect.Intersect(screen.picture.bounds())
	under := screen.picture.crop(p.pointer).toImage()
	draw.Draw(under, under.Rect, pointer, p.pointer.Min, draw.Over)
	p.paste(p.pointer.Min, fromImage(under), next)
	return &p.surface
}

// scaled is a part of a surface in another size.
type scaled struct {
	surface
	scaler scaler
	// source, box and from say what it shows.
	source *surface
	box    image.Rectangle
	from   Version
}

func (s *scaled) follow(source *surface, box image.Rectangle, size guest.Size) *surface {
	next := s.version + 1
	if s.source != source || s.box != box || s.size() != size {
		s.resize(size, next)
		s.scaler = newScaler(box.Size(), s.picture.bounds().Size())
		s.source, s.box, s.from = source, box, 0
	}
	part := source.picture.crop(box)
	for _, changed := range source.changes(s.from) {
		if changed = changed.Intersect(box); changed.Empty() {
			continue
		}
		reached := s.scaler.reach(changed.Sub(box.Min))
		s.scaler.scale(part, reached, func(y int, rgb []byte) { s.put(y, reached.Min.X, rgb, next) })
	}
	s.from = source.version
	return &s.surface
}

// surfaceOf holds a copy of a picture.
func surfaceOf(p picture) *surface {
	s := &surface{}
	s.resize(guest.Size{Width: p.width, Height: p.height}, 1)
	s.paste(image.Point{}, p, 1)
	return s
}

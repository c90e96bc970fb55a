package capture

import (
	"image"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

// maxChanges is the most boxes that describe a change.
const maxChanges = 16

// Fingerprint stands for a screen's pixels, by a hash of each tile. Unlike a Version it can be compared with
// another mirror's, and is the same again when a change is undone.
type Fingerprint struct {
	size   guest.Size
	hashes []uint64
}

func tileBox(tile, columns int) image.Rectangle {
	return image.Rect(0, 0, tileWidth, bandHeight).Add(image.Pt(tile%columns*tileWidth, tile/columns*bandHeight))
}

func (s *surface) fingerprint() *Fingerprint {
	p := &Fingerprint{s.size(), make([]uint64, len(s.tiles))}
	hash := xxhash.New()
	for tile := range p.hashes {
		part := s.picture.crop(tileBox(tile, s.columns()).Intersect(s.picture.bounds()))
		for y := range part.height {
			_, _ = hash.Write(part.row(y)) // A hash takes anything.
		}
		p.hashes[tile] = hash.Sum64()
		hash.Reset()
	}
	return p
}

// Since says where the screen differs from an earlier one, which may be nil.
func (p *Fingerprint) Since(earlier *Fingerprint) proto.Change {
	screen := image.Rect(0, 0, p.size.Width, p.size.Height)
	boxes := []image.Rectangle{screen}
	if earlier != nil && earlier.size == p.size {
		boxes = nil
		for tile, hash := range p.hashes {
			if hash != earlier.hashes[tile] {
				boxes = join(boxes, tileBox(tile, (p.size.Width+tileWidth-1)/tileWidth).Intersect(screen))
			}
		}
	}
	change := proto.Change{Changed: new(len(boxes) > 0)}
	for _, box := range boxes {
		change.Changes = append(change.Changes, proto.Region{box.Min.X, box.Min.Y, box.Dx(), box.Dy()})
	}
	return change
}

// join adds a box to others, merging those that touch, and the last if there would be too many.
func join(boxes []image.Rectangle, box image.Rectangle) []image.Rectangle {
	for {
		i := slices.IndexFunc(boxes, box.Inset(-1).Overlaps)
		if i < 0 && len(boxes) < maxChanges {
			return append(boxes, box)
		}
		if i < 0 {
			i = len(boxes) - 1
		}
		box = box.Union(boxes[i])
		boxes = slices.Delete(boxes, i, i+1)
	}
}

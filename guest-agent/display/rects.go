package display

import (
	"image"
	"slices"
)

// Past this many rectangles, their bounding box is cheaper to fetch.
const maxRects = 24

// cover adds rectangles to some that do not overlap, and keeps them so: two that would become their bounding box.
func cover(had, more []image.Rectangle) []image.Rectangle {
	for _, box := range more {
		for i := slices.IndexFunc(had, box.Overlaps); i >= 0; i = slices.IndexFunc(had, box.Overlaps) {
			box = box.Union(had[i])
			had = slices.Delete(had, i, i+1)
		}
		had = append(had, box)
	}
	return had
}

// simplify replaces too many rectangles with their bounding box.
func simplify(rects []image.Rectangle) []image.Rectangle {
	if len(rects) <= maxRects {
		return rects
	}
	var all image.Rectangle
	for _, r := range rects {
		all = all.Union(r)
	}
	return []image.Rectangle{all}
}

func area(rects []image.Rectangle) (pixels int) {
	for _, r := range rects {
		pixels += r.Dx() * r.Dy()
	}
	return pixels
}

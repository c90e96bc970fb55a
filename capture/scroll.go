package capture

import (
	"bytes"
	"image"

	"github.com/cespare/xxhash/v2"
)

// Scroll says that a change can be made by moving part of the screen up or down, and then repainting a little.
type Scroll struct {
	// To is filled from the same columns, DY rows above it. DY is negative when the content moves up.
	To image.Rectangle
	DY int
	// Rest is all that still differs after that.
	Rest []image.Rectangle
}

// findScroll looks for rows of the old picture at other heights in the new, within a box. DY is 0 if there are few.
func findScroll(old, now picture, box image.Rectangle) Scroll {
	const leastHeight, strips, leastVotes = 4 * bandHeight, 4, 32
	if box.Dy() < leastHeight || box.Dx() < 2*tileWidth {
		return Scroll{}
	}
	// Narrow strips vote, since a row seldom moves whole: there is a scroll bar beside it.
	votes, best := map[int]int{}, 0
	for strip := range strips {
		left := box.Min.X + (box.Dx()-2*tileWidth)*strip/strips
		hash := func(p picture, y int) uint64 { return xxhash.Sum64(p.row(y)[3*left : 3*(left+2*tileWidth)]) }
		// A row that is there twice, as a blank one is, says nothing.
		heights := make(map[uint64]int, box.Dy())
		for y := box.Min.Y; y < box.Max.Y; y++ {
			sum := hash(old, y)
			if _, again := heights[sum]; again {
				heights[sum] = -1
			} else {
				heights[sum] = y
			}
		}
		for y := box.Min.Y; y < box.Max.Y; y++ {
			if was, found := heights[hash(now, y)]; found && was >= 0 {
				votes[y-was]++
				if votes[y-was] > votes[best] {
					best = y - was
				}
			}
		}
	}
	if best == 0 || votes[best] < leastVotes {
		return Scroll{}
	}
	s := Scroll{To: box.Intersect(box.Add(image.Pt(0, best))), DY: best}
	s.Rest = tilesWhere(box, func(tile image.Rectangle) bool {
		for y := tile.Min.Y; y < tile.Max.Y; y++ {
			from := y
			if y >= s.To.Min.Y && y < s.To.Max.Y {
				from -= best
			}
			if !bytes.Equal(old.row(from)[3*tile.Min.X:3*tile.Max.X], now.row(y)[3*tile.Min.X:3*tile.Max.X]) {
				return true
			}
		}
		return false
	})
	return s
}

// tilesWhere covers those of a box's tiles that pass with few rectangles.
func tilesWhere(box image.Rectangle, passes func(image.Rectangle) bool) (boxes []image.Rectangle) {
	// above finds the rectangle that has some columns and ends at some height.
	above := map[image.Rectangle]int{}
	edge := func(r image.Rectangle, y int) image.Rectangle { return image.Rect(r.Min.X, y, r.Max.X, y) }
	for y := box.Min.Y; y < box.Max.Y; y += bandHeight {
		var run image.Rectangle
		for x := box.Min.X; x < box.Max.X+tileWidth; x += tileWidth {
			if tile := image.Rect(x, y, x+tileWidth, y+bandHeight).Intersect(box); !tile.Empty() && passes(tile) {
				run = run.Union(tile)
			} else if !run.Empty() {
				i, joins := above[edge(run, y)]
				if !joins {
					i, boxes = len(boxes), append(boxes, run)
				}
				boxes[i].Max.Y = run.Max.Y
				above[edge(run, run.Max.Y)] = i
				run = image.Rectangle{}
			}
		}
	}
	return boxes
}

package capture

import (
	"image"
	"math"

	"golang.org/x/image/draw"
)

// The libraries scale only whole pictures quickly, and a screen mostly changes in small parts.
//
// A pixel's three channels are summed at once, each in a lane of one number. A lane has room for a byte times a weight,
// for the filter's overshoot, and for a bias that keeps it from borrowing from the next.
const (
	weightBits = 10
	laneBits   = 21
	laneMask   = 1<<laneBits - 1
	laneOnes   = 1 | 1<<laneBits | 1<<(2*laneBits)
	// bias is in a byte's units. start adds it, and rounds.
	bias  = 256
	start = (bias<<weightBits + 1<<(weightBits-1)) * laneOnes
)

// taps make one pixel of the result from a run of the source's.
type taps struct {
	first   int
	weights []int64
}

func (t taps) end() int { return t.first + len(t.weights) }

// axis has the taps for each pixel of a row, or of a column.
type axis []taps

func newAxis(from, to int) axis {
	kernel := draw.CatmullRom
	step := float64(from) / float64(to)
	spread := max(step, 1)
	a := make(axis, to)
	for i := range a {
		centre := (float64(i)+0.5)*step - 0.5
		first := max(0, int(math.Floor(centre-kernel.Support*spread))+1)
		end := min(from, int(math.Ceil(centre+kernel.Support*spread)))
		sums := make([]float64, end-first+1)
		for j := first; j < end; j++ {
			sums[j-first+1] = sums[j-first] + kernel.At(math.Abs(float64(j)-centre)/spread)
		}
		// Rounding the running sum makes the weights add up exactly, so a flat colour stays as it is.
		rounded := func(j int) int64 { return int64(math.Round(sums[j] / sums[end-first] * (1 << weightBits))) }
		a[i] = taps{first, make([]int64, end-first)}
		for j := range a[i].weights {
			a[i].weights[j] = rounded(j+1) - rounded(j)
		}
	}
	return a
}

// reach gives the pixels of the result that depend on a run of the source's.
func (a axis) reach(first, end int) (from, to int) {
	for from < len(a) && a[from].end() <= first {
		from++
	}
	for to = from; to < len(a) && a[to].first < end; {
		to++
	}
	return from, to
}

// scaler resizes pictures of one size to another, with a Catmull-Rom filter.
type scaler struct{ across, down axis }

func newScaler(from, to image.Point) scaler {
	return scaler{newAxis(from.X, to.X), newAxis(from.Y, to.Y)}
}

// reach gives the part of the result that depends on a part of the source.
func (s scaler) reach(box image.Rectangle) (reached image.Rectangle) {
	reached.Min.X, reached.Max.X = s.across.reach(box.Min.X, box.Max.X)
	reached.Min.Y, reached.Max.Y = s.down.reach(box.Min.Y, box.Max.Y)
	return reached
}

// scale gives put each row of a part of the result.
func (s scaler) scale(from picture, box image.Rectangle, put func(y int, rgb []byte)) {
	if box.Empty() {
		return
	}
	across := s.across[box.Min.X:box.Max.X]
	left, right := across[0].first, across[len(across)-1].end()
	line, sums, rgb := make([]int64, from.width), make([]int64, len(across)), make([]byte, 3*len(across))
	// narrow has the source's rows that the next row needs, each scaled across.
	narrow, spare := map[int][]int64{}, [][]int64(nil)
	for y := box.Min.Y; y < box.Max.Y; y++ {
		down := s.down[y]
		for row, pixels := range narrow {
			if row < down.first {
				spare = append(spare, pixels)
				delete(narrow, row)
			}
		}
		for i := range sums {
			sums[i] = start
		}
		for i, weight := range down.weights {
			pixels := narrow[down.first+i]
			if pixels == nil {
				if last := len(spare) - 1; last >= 0 {
					pixels, spare = spare[last], spare[:last]
				} else {
					pixels = make([]int64, len(across))
				}
				spread(line[left:right], from.row(down.first + i)[3*left:])
				across.apply(pixels, line)
				narrow[down.first+i] = pixels
			}
			addWeighted(sums, pixels, weight)
		}
		gather(rgb, sums)
		put(y, rgb)
	}
}

func (a axis) apply(out, line []int64) {
	for i, t := range a {
		sum, pixels := int64(start), line[t.first:t.end()]
		for j, weight := range t.weights {
			sum += weight * pixels[j]
		}
		out[i] = int64(channel(sum, 0)) | int64(channel(sum, 1))<<laneBits | int64(channel(sum, 2))<<(2*laneBits)
	}
}

func addWeighted(sums, pixels []int64, weight int64) {
	for i, pixel := range pixels[:len(sums)] {
		sums[i] += weight * pixel
	}
}

// spread puts each pixel's channels in their lanes.
func spread(lanes []int64, rgb []byte) {
	for i := range lanes {
		pixel := rgb[3*i:][:3]
		lanes[i] = int64(pixel[0]) | int64(pixel[1])<<laneBits | int64(pixel[2])<<(2*laneBits)
	}
}

func gather(rgb []byte, sums []int64) {
	for i, sum := range sums {
		pixel := rgb[3*i:][:3]
		pixel[0], pixel[1], pixel[2] = channel(sum, 0), channel(sum, 1), channel(sum, 2)
	}
}

func channel(sum int64, lane int) byte {
	return byte(min(max(sum>>(lane*laneBits)&laneMask>>weightBits-bias, 0), 255))
}

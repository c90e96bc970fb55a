package webm

import (
	"io"
	"math"
	"slices"
	"sort"
	"time"
)

// shortestFrame is the least that Chromium takes for a frame of its own.
const shortestFrame = 2 * time.Millisecond

// Seekable is the video as a finished file. Each frame says how long it lasts, and none is too short. Without either,
// Chromium shows an earlier screen than the right one after a seek.
func (x Index) Seekable(file io.ReaderAt) *io.SectionReader {
	x.Frames = slices.Clone(x.Frames)
	for i := 1; i < len(x.Frames); i++ {
		x.Frames[i].At = max(x.Frames[i].At, x.Frames[i-1].At+shortestFrame)
	}
	description := x.description(number(idDuration, int64(math.Float64bits(float64(x.Duration().Milliseconds())))))
	f := finished{Index: x, file: file, starts: make([]int64, len(x.Frames))}
	var clusters int64
	for i, frame := range x.Frames {
		f.starts[i] = clusters
		clusters += timedHead + frame.Size
	}
	firstCluster := int64(len(description) + len(f.cues(0)))
	f.head = slices.Concat(opening, length(firstCluster+clusters), description, f.cues(firstCluster))
	return io.NewSectionReader(f, 0, int64(len(f.head))+clusters)
}

// finished reads as the finished file, without ever holding it.
type finished struct {
	Index
	file io.ReaderAt
	head []byte
	// starts has where each frame's cluster is, from the first.
	starts []int64
}

func (f finished) cues(firstCluster int64) []byte {
	var points [][]byte
	for i, frame := range f.Frames {
		if frame.Key {
			place := element(idCuePlace, number(idCueTrack, 1), number(idCueSpot, firstCluster+f.starts[i]))
			points = append(points, element(idCue, number(idCueTime, frame.At.Milliseconds()), place))
		}
	}
	return element(idCues, points...)
}

var timedHead = int64(len(timedClusterHead(Entry{}, 0, 0)))

// timedClusterHead is what comes before a frame's data, given the times of the frames on either side.
func timedClusterHead(frame Entry, previous, next time.Duration) []byte {
	// A key frame refers to no other, and padding keeps its head as long as the rest.
	reference := number(idVoid, 0)
	if !frame.Key {
		reference = number(idReference, (previous - frame.At).Milliseconds())
	}
	// wrap begins an element whose last part is the frame's data.
	wrap := func(id string, parts ...[]byte) []byte {
		body := slices.Concat(parts...)
		return slices.Concat([]byte(id), length(int64(len(body))+frame.Size), body)
	}
	block := wrap(idBlock, []byte{0x81, 0, 0, 0})
	group := wrap(idBlockGroup, number(idBlockDuration, (next-frame.At).Milliseconds()), reference, block)
	return wrap(idCluster, number(idTimestamp, frame.At.Milliseconds()), group)
}

// ReadAt is never asked past the end, since a SectionReader stands before it.
func (f finished) ReadAt(p []byte, offset int64) (n int, err error) {
	for n < len(p) && err == nil {
		var more int
		more, err = f.readPart(p[n:], offset+int64(n))
		n += more
	}
	return n, err
}

// readPart reads from the file's head, a cluster's head or a frame's data, and no further.
func (f finished) readPart(p []byte, offset int64) (int, error) {
	if offset < int64(len(f.head)) {
		return copy(p, f.head[offset:]), nil
	}
	offset -= int64(len(f.head))
	i := sort.Search(len(f.starts), func(i int) bool { return f.starts[i] > offset }) - 1
	frame, offset := f.Frames[i], offset-f.starts[i]
	if inData := offset - timedHead; inData >= 0 {
		return f.file.ReadAt(p[:min(int64(len(p)), frame.Size-inData)], frame.Offset+inData)
	}
	next := f.Duration()
	if i+1 < len(f.Frames) {
		next = f.Frames[i+1].At
	}
	return copy(p, timedClusterHead(frame, f.Frames[max(0, i-1)].At, next)[offset:]), nil
}

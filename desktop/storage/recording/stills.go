package recording

import (
	"sort"
	"time"

	"github.com/carrel-vm/carrel/capture"
	"github.com/carrel-vm/carrel/capture/video"
	"github.com/carrel-vm/carrel/capture/vp8"
	"github.com/carrel-vm/carrel/proto"
)

// Stills takes screenshots from a recording. It is quickest when asked for them in order, and must be closed.
type Stills struct {
	recording Recording
	decoder   *vp8.Decoder
	// png is of the frame before next.
	next int
	png  []byte
}

// Stills starts decoding.
func (r Recording) Stills() (*Stills, error) {
	if len(r.Frames) == 0 {
		return nil, proto.Errorf(proto.NotFound, "the recording has no frame yet")
	}
	decoder, err := vp8.NewDecoder()
	return &Stills{recording: r, decoder: decoder}, err
}

// Close frees the decoder.
func (s *Stills) Close() { s.decoder.Close() }

// At is what the screen showed at a time in the video, as a PNG.
func (s *Stills) At(at time.Duration) ([]byte, error) {
	frames := s.recording.Frames
	end := max(1, sort.Search(len(frames), func(i int) bool { return frames[i].At > at }))
	if end == s.next {
		return s.png, nil
	}
	from := end - 1
	for from > 0 && from != s.next && !frames[from].Key {
		from--
	}
	for i, frame := range frames[from:end] {
		data := make([]byte, frame.Size)
		if _, err := s.recording.ReadAt(data, frame.Offset); err != nil {
			return nil, err
		}
		picture, err := s.decoder.Decode(data)
		if err != nil {
			return nil, proto.Errorf(proto.Damaged, "the recording is damaged at %v: %v", frame.At, err)
		}
		if from+i == end-1 {
			s.png = capture.EncodePNG(video.ToRGB(picture))
			s.next = end
		}
	}
	return s.png, nil
}

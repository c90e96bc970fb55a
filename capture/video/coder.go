// Package video turns a screen into VP8: for any number of viewers at once, and for recordings.
package video

import (
	"bytes"
	"image"
	"time"

	"github.com/carrel-vm/carrel/capture"
	"github.com/carrel-vm/carrel/capture/vp8"
)

// What moves is sent roughly, and sent again sharp once it has come to rest.
const (
	sharp, leastRough, roughest = 4, 38, 63
	restAfter                   = 200 * time.Millisecond
	// A change of this many macroblocks or fewer is cheap enough to be sharp at once.
	smallChange = 64
)

// Frame is an encoded frame.
type Frame struct {
	Data []byte
	Key  bool
	Size image.Point
	// Time is when the screen was read.
	Time time.Time
}

// Coder encodes a feed's changes. It belongs to one goroutine, and must be closed.
type Coder struct {
	feed    *capture.Feed
	encoder *vp8.Encoder
	picture *image.YCbCr
	version capture.Version
	// roughSince has, for each macroblock that is not sharp, when it last changed.
	roughSince []time.Time
	quantizer  int
}

// NewCoder makes a coder whose first frame will be a key frame.
func NewCoder(feed *capture.Feed) *Coder { return &Coder{feed: feed, quantizer: leastRough} }

// Close frees the encoder.
func (c *Coder) Close() {
	if c.encoder != nil {
		c.encoder.Close()
		c.encoder = nil
	}
}

// Changed is closed once the screen differs from the last frame.
func (c *Coder) Changed() <-chan struct{} { return c.feed.Changed(c.version) }

// Rested fires when some rough part of the screen has been still for long enough to be sharpened. It is nil if none is
// rough.
func (c *Coder) Rested() <-chan time.Time {
	var latest time.Time
	for _, since := range c.roughSince {
		if since.After(latest) {
			latest = since
		}
	}
	if latest.IsZero() {
		return nil
	}
	return time.After(time.Until(latest.Add(restAfter)))
}

// Adjust makes moving parts rougher or finer, by how the bits sent compare with what there is room for.
func (c *Coder) Adjust(sent, room float64) {
	if sent > room {
		c.quantizer = min(c.quantizer+4, roughest)
	} else if sent < room/2 {
		c.quantizer = max(c.quantizer-1, leastRough)
	}
}

// Encode makes a frame of what has changed. If little or nothing has, the frame also sharpens what has come to rest.
// The feed must have a picture.
func (c *Coder) Encode(key bool) (_ Frame, err error) {
	now := time.Now()
	active, resized, scrolled := c.read()
	if resized {
		c.Close()
		if c.encoder, err = vp8.NewEncoder(c.picture.Rect.Size()); err != nil {
			c.picture = nil
			return Frame{}, err
		}
	}
	settings := vp8.Settings{Quantizer: c.quantizer, Key: key || resized, Thorough: scrolled, Active: active}
	// On a slow link, even a small change that keeps coming is sent roughly.
	changed := bytes.Count(active, []byte{1})
	isSharp := !settings.Key && changed <= smallChange && (changed == 0 || c.quantizer == leastRough)
	for i, rough := range c.roughSince {
		switch {
		case isSharp && (active[i] == 1 || !rough.IsZero() && now.Sub(rough) >= restAfter):
			active[i], c.roughSince[i] = 1, time.Time{}
		case !isSharp && (active[i] == 1 || settings.Key):
			c.roughSince[i] = now
		}
	}
	if isSharp {
		settings.Quantizer = sharp
	}
	data, err := c.encoder.Encode(c.picture, settings)
	return Frame{data, settings.Key, c.picture.Rect.Size(), now}, err
}

// read brings the picture up to date, and marks the macroblocks that changed.
func (c *Coder) read() (active []byte, resized, scrolled bool) {
	c.feed.Read(func(view capture.View) {
		blocks := func(pixels int) int { return (pixels + vp8.BlockSize - 1) / vp8.BlockSize }
		bounds := view.Bounds()
		columns := blocks(bounds.Dx())
		active = make([]byte, columns*blocks(bounds.Dy()))
		if resized = c.picture == nil || c.picture.Rect != bounds; resized {
			c.picture = image.NewYCbCr(bounds, image.YCbCrSubsampleRatio420)
			c.version = 0
			c.roughSince = make([]time.Time, len(active))
		}
		for _, box := range view.Changes(c.version) {
			convert(c.picture, view, box)
			for row := box.Min.Y / vp8.BlockSize; row < blocks(box.Max.Y); row++ {
				for column := box.Min.X / vp8.BlockSize; column < blocks(box.Max.X); column++ {
					active[row*columns+column] = 1
				}
			}
		}
		scrolled = view.HasScrolled(c.version)
		c.version = view.Version()
	})
	return active, resized, scrolled
}

package recording

import (
	"context"
	"time"

	"github.com/carrel-vm/carrel/capture"
)

const (
	frameInterval = time.Second / 10
	// With farBehind screens waiting, the encoder leaves out those that did not last. maxQueued has room for what comes
	// during one slow frame. Past it, screens are merged, however long they lasted.
	farBehind, maxQueued = 8, 32
)

// sample is an item of the encoder's queue: a screen, or a question whether all before it has been written.
type sample struct {
	capture.Delta
	// written is set on a question, and is closed in answer.
	written chan struct{}
}

// sampler reads a feed apart from the encoding. On a busy host one frame can take seconds to encode, and the screens of
// that time would otherwise be missing.
type sampler struct {
	feed      *capture.Feed
	queue     chan sample
	questions chan chan struct{}
	// ended is closed once nothing more will be written.
	ended chan struct{}
}

func newSampler(feed *capture.Feed) *sampler {
	return &sampler{feed, make(chan sample, maxQueued), make(chan chan struct{}), make(chan struct{})}
}

// run queues the feed's changes until ctx ends, and then closes the queue. The feed must have a frame already.
func (s *sampler) run(ctx context.Context) {
	defer close(s.queue)
	var version capture.Version
	for question := chan struct{}(nil); ; question = s.await(ctx, version) {
		isLast := ctx.Err() != nil
		if delta := s.feed.DeltaSince(version); delta.Version != version {
			version = delta.Version
			s.queue <- sample{Delta: delta}
		}
		if isLast {
			// One more frame marks the time of the end.
			end := s.feed.DeltaSince(version)
			end.At = time.Now()
			s.queue <- sample{Delta: end}
			return
		}
		if question != nil {
			s.queue <- sample{written: question}
		}
	}
}

// await returns when there is reason for a sample, with the question if that is the reason.
func (s *sampler) await(ctx context.Context, version capture.Version) (question chan struct{}) {
	var changed <-chan struct{}
	for spaced := time.After(frameInterval); ; {
		select {
		case <-spaced:
			changed = s.feed.Changed(version)
		case <-changed:
			return nil
		case question := <-s.questions:
			return question
		case <-ctx.Done():
			return nil
		}
	}
}

// catchUp waits until what the feed shows now has been written.
func (s *sampler) catchUp(ctx context.Context) {
	written := make(chan struct{})
	for questions := s.questions; ; questions = nil {
		select {
		case questions <- written:
			continue
		case <-written:
		case <-s.ended:
		case <-ctx.Done():
		}
		return
	}
}

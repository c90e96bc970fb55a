package recording

import (
	"context"
	"errors"
	"io"
	"os"
	"sync"
	"time"

	"github.com/carrel-vm/carrel/capture"
	"github.com/carrel-vm/carrel/capture/video"
	"github.com/carrel-vm/carrel/capture/webm"
	"github.com/carrel-vm/carrel/desktop/storage/crypt"
)

const (
	// A player that seeks decodes from the key frame before.
	framesPerKey = 100
	syncInterval = 5 * time.Second
)

// ErrFull means that a recording has reached its limit.
var ErrFull = errors.New("the recording has reached the limit of recording_mb, and has stopped")

// Record adds a feed's changes to a session's recording until ctx ends. start is the time that a new one begins at.
func (s *Store) Record(ctx context.Context, session string, start time.Time, feed *capture.Feed) error {
	file, err := s.open(session, videoSuffix, os.O_RDWR|os.O_CREATE)
	if err != nil {
		return err
	}
	defer file.Close()
	defer keepSynced(file)()
	r := &recorder{file: file, Head: webm.Head{Start: start}}
	if err := r.pickUp(); err != nil {
		return err
	}
	if feed.Await(ctx, 0) != nil {
		// The recording was ended before its first frame.
		return nil
	}
	samples := newSampler(feed)
	s.underWay.Store(session, samples)
	defer s.underWay.Delete(session)
	return r.follow(ctx, samples, s.MaxBytes)
}

// CatchUp waits until a session's recording has what its screen shows now, if it is being recorded.
func (s *Store) CatchUp(ctx context.Context, session string) {
	if samples, isUnderWay := s.underWay.Load(session); isUnderWay {
		samples.(*sampler).catchUp(ctx)
	}
}

// keepSynced syncs a file now and then, and once more when it is stopped. The recorder does not do that itself, since a
// sync on a busy disk takes seconds, and the frames of that time would be missing.
func keepSynced(file *crypt.Log) (stop func()) {
	stopped := make(chan struct{})
	var syncer sync.WaitGroup
	syncer.Go(func() {
		for ticks, last := time.Tick(syncInterval), false; !last; {
			select {
			case <-ticks:
			case <-stopped:
				last = true
			}
			_ = file.Sync() // It is only for a power cut.
		}
	})
	return func() { close(stopped); syncer.Wait() }
}

// follow writes a sampler's frames until ctx ends or the file is full.
func (r *recorder) follow(ctx context.Context, samples *sampler, maxBytes int64) error {
	sampling, stop := context.WithCancel(ctx)
	go samples.run(sampling)
	err := r.encode(samples.queue, maxBytes)
	stop()
	for isOpen := true; isOpen; {
		_, isOpen = <-samples.queue
	}
	close(samples.ended)
	return err
}

// encode writes what is queued, until the queue is closed or the file is full. No frame is dated when it is encoded: that
// may be long after, and would push the frames that wait past the steps that followed them.
func (r *recorder) encode(queue <-chan sample, maxBytes int64) error {
	shown := capture.NewFeed()
	coder := video.NewCoder(shown)
	defer coder.Close()
	var shownAt time.Time
	var frames int
	var lastTook time.Duration
	writeShown := func() error {
		began := time.Now()
		frame, err := coder.Encode(frames%framesPerKey == 0)
		if err != nil {
			return err
		}
		frames++
		lastTook = time.Since(began)
		return r.write(frame, shownAt)
	}
	// A screen is put off until the next shows how long it lasted. Then it is written only if that is longer than its
	// encoding takes, so the encoder catches up.
	for isPutOff := false; r.size < maxBytes; {
		// Sharpening waits until nothing new does.
		var rested <-chan time.Time
		if len(queue) == 0 {
			rested = coder.Rested()
		}
		select {
		case next, isOpen := <-queue:
			if !isOpen {
				return nil
			}
			if isPutOff && (next.written != nil || next.At.Sub(shownAt) >= lastTook) {
				if err := writeShown(); err != nil {
					return err
				}
			}
			isPutOff = false
			if next.written != nil {
				close(next.written)
				continue
			}
			shown.Apply(next.Delta)
			shownAt = next.At
			if isPutOff = len(queue) >= farBehind; isPutOff {
				continue
			}
		case <-rested:
		}
		if err := writeShown(); err != nil {
			return err
		}
	}
	return ErrFull
}

type recorder struct {
	webm.Head
	file *crypt.Log
	size int64
	last time.Duration
}

// pickUp cuts off whatever an earlier recorder left half written.
func (r *recorder) pickUp() error {
	index, err := webm.Scan(r.file)
	if errors.Is(err, io.EOF) || err == nil && len(index.Frames) == 0 {
		return r.file.Truncate(0)
	}
	if err != nil {
		return err
	}
	r.Head = index.Head
	r.size = index.End
	r.last = index.Frames[len(index.Frames)-1].At
	return r.file.Truncate(r.size)
}

func (r *recorder) write(frame video.Frame, shownAt time.Time) error {
	var data []byte
	if r.size == 0 {
		// The first frame stands for the beginning.
		r.Size = frame.Size
		data = r.Bytes()
	} else {
		// Times must rise, even if the host's clock is set back.
		r.last = max(shownAt.Sub(r.Start), r.last+time.Millisecond)
	}
	n, err := r.file.Write(append(data, webm.Cluster(r.last, frame.Key, frame.Data)...))
	r.size += int64(n)
	return err
}

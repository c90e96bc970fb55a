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
	"github.com/carrel-vm/carrel/internal/background"
)

const (
	frameInterval = time.Second / 10
	// A player that seeks decodes from the key frame before.
	framesPerKey = 100
	// maxQueued bounds the screens that wait to be encoded. Past it, they are merged.
	maxQueued    = 8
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
	return r.follow(ctx, feed, s.MaxBytes)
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

// follow writes a feed's frames until ctx ends or the file is full. The feed must have a frame already.
//
// The screen is sampled apart from the encoding. On a busy host one frame can take seconds to encode, and the screens of
// that time would otherwise be missing.
func (r *recorder) follow(ctx context.Context, feed *capture.Feed, maxBytes int64) error {
	sampling, stop := context.WithCancel(ctx)
	deltas := make(chan capture.Delta, maxQueued)
	go sample(sampling, feed, deltas)
	defer func() {
		stop()
		for isOpen := true; isOpen; {
			_, isOpen = <-deltas
		}
	}()
	shown := capture.NewFeed()
	coder := video.NewCoder(shown)
	defer coder.Close()
	for frames := 0; r.size < maxBytes; frames++ {
		// Sharpening waits until nothing new does.
		var rested <-chan time.Time
		if len(deltas) == 0 {
			rested = coder.Rested()
		}
		select {
		case delta, isOpen := <-deltas:
			if !isOpen {
				return nil
			}
			shown.Apply(delta)
		case <-rested:
		}
		frame, err := coder.Encode(frames%framesPerKey == 0)
		if err != nil {
			return err
		}
		if err := r.write(frame); err != nil {
			return err
		}
	}
	return ErrFull
}

// sample sends a feed's changes until ctx ends, and then closes the channel.
func sample(ctx context.Context, feed *capture.Feed, deltas chan<- capture.Delta) {
	defer close(deltas)
	for version, ending := capture.Version(0), false; ; {
		delta := feed.DeltaSince(version)
		version = delta.Version
		deltas <- delta
		if ending {
			return
		}
		// Both end early with ctx. One more frame then has the last changes, and marks the time.
		_ = background.Sleep(ctx, frameInterval)
		_ = feed.Await(ctx, version)
		ending = ctx.Err() != nil
	}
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

func (r *recorder) write(frame video.Frame) error {
	var data []byte
	if r.size == 0 {
		// The first frame stands for the beginning.
		r.Size = frame.Size
		data = r.Bytes()
	} else {
		// Times must rise, even if the host's clock is set back.
		r.last = max(frame.Since.Sub(r.Start), r.last+time.Millisecond)
	}
	n, err := r.file.Write(append(data, webm.Cluster(r.last, frame.Key, frame.Data)...))
	r.size += int64(n)
	return err
}

package session

import (
	"context"
	"fmt"
	"io"

	"github.com/carrel-vm/carrel/desktop/storage/recording"
	"github.com/carrel-vm/carrel/proto"
)

// clip is a video of a part of a session's life. It is apart from the session's recording, and is not stored.
type clip struct {
	stop context.CancelFunc
	// video and err may be read once done is closed.
	done  chan struct{}
	video recording.Recording
	err   error
	// disown keeps the session's end from closing it.
	disown func() bool
}

// close does nothing for nil.
func (c *clip) close() {
	if c == nil {
		return
	}
	c.stop()
	<-c.done
	if c.video.Log != nil {
		_ = c.video.Close() // It is only read.
	}
}

// swapClip returns the clip that the session had, if any, which the caller must close.
func (s *Session) swapClip(next *clip) (last *clip) {
	s.withFields(func() { last, s.clip = s.clip, next })
	if last == nil || !last.disown() {
		return nil
	}
	return last
}

// Watch gives use a session's screen, for as long as ctx lasts and the watcher is allowed it.
type Watch func(ctx context.Context, use func(context.Context, Screen) error) error

// StartClip starts a clip of what watch shows, in place of any that is under way. It returns at the first frame.
func (s *Session) StartClip(ctx context.Context, watch Watch) error {
	if err := CheckRecordable(true, s.CheckDisplay() == nil); err != nil {
		return err
	}
	life, stop := context.WithCancel(s.m.ctx())
	c, begun := &clip{stop: stop, done: make(chan struct{})}, make(chan struct{})
	go func() {
		defer close(c.done)
		c.err = watch(life, func(ctx context.Context, screen Screen) (err error) {
			if err := screen.Await(ctx, 0); err != nil {
				return err
			}
			close(begun)
			c.video, err = s.m.Stores.Recordings.Clip(ctx, screen.Feed)
			return err
		})
	}()
	select {
	case <-begun:
	case <-c.done:
		c.close()
		return c.err
	case <-ctx.Done():
		c.close()
		return context.Cause(ctx)
	}
	c.disown = context.AfterFunc(s.alive, c.close)
	s.swapClip(c).close()
	return nil
}

// EndClip ends the clip, and gives it to use as a WebM file.
func (s *Session) EndClip(use func(io.ReadSeeker)) error {
	c := s.swapClip(nil)
	if c == nil {
		return proto.Errorf(proto.Invalid, "no recording has been started")
	}
	defer c.close()
	c.stop()
	<-c.done
	if c.err != nil {
		return fmt.Errorf("the recording failed: %w", c.err)
	}
	use(c.video.Seekable(c.video.Log))
	return nil
}

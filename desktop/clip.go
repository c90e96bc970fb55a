package desktop

import (
	"context"
	"errors"
	"io"

	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/desktop/storage/recording"
	"github.com/carrel-vm/carrel/proto"
)

// clipping is a video of a part of a session's life. It is apart from the session's recording, and is not stored.
type clipping struct {
	stop context.CancelFunc
	// video and err may be read once done is closed.
	done  chan struct{}
	video recording.Recording
	err   error
	// disown keeps the session's end from closing it.
	disown func() bool
}

// close does nothing for nil.
func (c *clipping) close() {
	if c == nil {
		return
	}
	c.stop()
	if <-c.done; c.video.Log != nil {
		_ = c.video.Close() // It is only read.
	}
}

// swapClip returns the clip that the session had, if any, which the caller must close.
func (s *session) swapClip(next *clipping) (last *clipping) {
	if s.set(func() { last, s.clip = s.clip, next }); last == nil || !last.disown() {
		return nil
	}
	return last
}

// StartClip starts a clip, in place of any that is under way. Like any watching of an agent's, it ends at a takeover.
func (h *Handle) StartClip(ctx context.Context) error {
	s := h.session
	if err := checkRecord(true, s.checkDisplay() == nil); err != nil {
		return err
	}
	life, end := h.who.While(h.svc.ctx)
	c, begun := &clipping{stop: func() { end(nil) }, done: make(chan struct{})}, make(chan struct{})
	go func() {
		defer close(c.done)
		c.err = h.Watch(life, "clip", func(ctx context.Context, screen Screen) (err error) {
			if err := screen.Await(ctx, 0); err != nil {
				return err
			}
			close(begun)
			c.video, err = h.svc.recordings.Clip(ctx, screen.Feed)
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
func (h *Handle) EndClip(ctx context.Context, use func(io.ReadSeeker)) error {
	return h.do(ctx, ops.Recording, args{"clip": true}, func() error {
		c := h.session.swapClip(nil)
		if c == nil {
			return proto.Errorf(proto.Invalid, "no recording has been started")
		}
		defer c.close()
		c.stop()
		if <-c.done; c.err != nil {
			return errors.Join(errors.New("the recording failed"), c.err)
		}
		use(c.video.Seekable(c.video.Log))
		return nil
	})
}

package desktop

import (
	"context"
	"time"

	"github.com/carrel-vm/carrel/capture"
	"github.com/carrel-vm/carrel/proto"
)

// watchRetry is how soon a viewer tries again after the display has failed it.
const watchRetry = 250 * time.Millisecond

// Screenshot shows everything that was drawn before the call.
func (h *Handle) Screenshot(ctx context.Context, shot proto.Shot) (capture.Still, error) {
	results, err := h.Act(ctx, []proto.Action{{Type: "screenshot", Shot: shot}})
	if err != nil {
		return capture.Still{}, err
	} else if results[0].Error != nil {
		return capture.Still{}, results[0].Error
	}
	r := results[0]
	return capture.Still{Data: r.Image, Format: r.Format, Width: r.Width, Height: r.Height}, nil
}

func (s *session) screenshot(ctx context.Context, inst *instance, shot proto.Shot) (capture.Still, error) {
	still, err := inst.mirror.Screenshot(ctx, shot)
	if err == nil {
		s.noteScreen(still.Screen)
	}
	return still, err
}

// Watch passes show each change of the screen, the whole of it first, until ctx ends or show fails.
// It follows the session through pauses and restores. It is not activity, and wakes nothing.
func (h *Handle) Watch(ctx context.Context, show func(capture.Update) error) error {
	s := h.session
	err := h.do("watch", nil, s.checkDisplay)
	events, stop := s.subscribe()
	defer stop()
	var watched *instance
	var since capture.Version
	for err == nil {
		var inst *instance
		if s.set(func() { inst = s.inst }); inst != watched {
			watched, since = inst, 0
		}
		var retry <-chan time.Time
		if inst != nil {
			if update, nextErr := inst.mirror.Next(ctx, since); nextErr == nil {
				s.noteScreen(update.Screen)
				since, err = update.Version, show(update)
				continue
			}
			retry = time.After(watchRetry)
		}
		select {
		case _, open := <-events:
			if !open {
				err = proto.Errorf(proto.NotFound, "session %s has been deleted", s.id)
			}
		case <-retry:
		case <-ctx.Done():
			err = context.Cause(ctx)
		}
	}
	return err
}

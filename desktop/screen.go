package desktop

import (
	"context"

	"github.com/carrel-vm/carrel/capture"
	"github.com/carrel-vm/carrel/proto"
)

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

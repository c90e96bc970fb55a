package desktop

import (
	"context"

	"github.com/carrel-vm/carrel/capture"
	"github.com/carrel-vm/carrel/proto"
)

// Screenshot shows everything that was drawn before the call.
func (h *Handle) Screenshot(ctx context.Context, shot proto.Shot) (capture.Screenshot, error) {
	r, err := h.Last(ctx, proto.Action{Type: "screenshot", Shot: shot})
	return capture.Screenshot{Data: r.Image, Format: r.Format, Width: r.Width, Height: r.Height}, err
}

func (b *batch) screenshot(ctx context.Context, a proto.Action, result *proto.Result) (err error) {
	if a.Settle {
		err = b.settle(ctx, a, result)
	}
	var marks []capture.Mark
	if err == nil && a.Marks {
		marks, err = b.marks(ctx, a, result)
	}
	if err != nil {
		return err
	}
	still, err := b.inst.mirror.Screenshot(ctx, a.Shot, marks...)
	if err != nil {
		return err
	}
	if b.session.noteScreen(still.Screen); still.Fingerprint != nil {
		result.Change = still.Fingerprint.Since(b.session.lastSettled.Load())
	}
	if still.Fingerprint != nil && a.Region == nil {
		b.session.lastSettled.Store(still.Fingerprint)
	}
	result.Image, result.Format, result.Width, result.Height = still.Data, still.Format, still.Width, still.Height
	b.bytes += len(still.Data)
	return nil
}

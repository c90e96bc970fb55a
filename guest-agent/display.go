package agent

import (
	"context"
	"io"

	"github.com/carrel-vm/carrel/guest-agent/display"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

type none struct{}

// displayHandler is a handler that needs the X server.
type displayHandler[A any] = func(ctx context.Context, c *call, x *display.Conn, args A) (any, error)

// onDisplay adds the route for an operation that needs the X server. The route waits for one that is being restarted.
func onDisplay[A any](a *agent, op guest.Op, handle displayHandler[A]) {
	a.handlers[op] = with(func(ctx context.Context, c *call, args A) (any, error) {
		desktop := a.desktop.Load()
		if desktop == nil {
			return nil, proto.Errorf(proto.NoDisplay, "the guest has no display")
		}
		x, err := desktop.Conn(ctx)
		if err != nil {
			return nil, err
		}
		result, err := handle(ctx, c, x, args)
		return result, x.Explain(err)
	})
}

func (a *agent) routeDisplay() {
	onDisplay(a, guest.OpInput, func(ctx context.Context, _ *call, x *display.Conn, events []guest.Event) (any, error) {
		return nil, x.Input(ctx, events)
	})
	onDisplay(a, guest.OpType, func(ctx context.Context, _ *call, x *display.Conn, text string) (any, error) {
		return nil, x.Type(ctx, text)
	})
	onDisplay(a, guest.OpPointer, func(ctx context.Context, _ *call, x *display.Conn, _ none) (any, error) {
		return x.Pointer(ctx)
	})
	onDisplay(a, guest.OpCursor, func(_ context.Context, _ *call, x *display.Conn, _ none) (any, error) {
		return x.Cursor()
	})
	onDisplay(a, guest.OpWindows, func(_ context.Context, _ *call, x *display.Conn, _ none) (any, error) {
		return x.Windows()
	})
	onDisplay(a, guest.OpFocus, func(ctx context.Context, _ *call, x *display.Conn, window uint32) (any, error) {
		return nil, x.Focus(ctx, window)
	})
	onDisplay(a, guest.OpClose, func(_ context.Context, _ *call, x *display.Conn, window uint32) (any, error) {
		return nil, x.CloseWindow(window)
	})
	onDisplay(a, guest.OpLaunch, func(ctx context.Context, _ *call, x *display.Conn, launch guest.Launch) (any, error) {
		return x.Launch(ctx, a.spawner, launch)
	})
	onDisplay(a, guest.OpResize, func(_ context.Context, _ *call, x *display.Conn, size guest.Size) (any, error) {
		return nil, x.Resize(size)
	})
	onDisplay(a, guest.OpRest, func(ctx context.Context, _ *call, x *display.Conn, rest guest.Rest) (any, error) {
		return x.Rest(ctx, rest)
	})
	onDisplay(a, guest.OpDamage, func(ctx context.Context, c *call, x *display.Conn, wait guest.Damage) (any, error) {
		if err := x.AwaitDamage(ctx, wait.Seen); err != nil || !wait.Glimpse {
			return nil, err
		}
		return nil, x.Glimpse(wait.Seen, c.SendLast)
	})
	onDisplay(a, guest.OpFrame, func(_ context.Context, c *call, x *display.Conn, whole bool) (any, error) {
		return nil, x.Frame(whole, c.SendLast)
	})
	a.handlers[guest.OpTakeover] = with(func(ctx context.Context, _ *call, id int64) (any, error) {
		if desktop := a.desktop.Load(); desktop != nil {
			return nil, desktop.SetTakeover(ctx, id)
		}
		return nil, nil
	})
	onDisplay(a, guest.OpClipboardGet, func(ctx context.Context, c *call, x *display.Conn, _ none) (any, error) {
		text, err := x.Clipboard(ctx)
		if err != nil {
			return nil, err
		}
		_, err = c.Out().Write(text)
		return nil, err
	})
	onDisplay(a, guest.OpClipboardSet, func(_ context.Context, c *call, x *display.Conn, _ none) (any, error) {
		text, err := io.ReadAll(c.In())
		if err != nil {
			return nil, err
		}
		return nil, x.SetClipboard(text)
	})
}

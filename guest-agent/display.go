package agent

import (
	"context"
	"io"

	"github.com/carrel-vm/carrel/guest-agent/display"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

type none struct{}

// onDisplay makes a handler of a function that needs the X server. It waits for one that is being restarted.
func onDisplay[A any](a *agent, handle func(ctx context.Context, c *call, x *display.Conn, args A) (any, error)) handler {
	return with(func(ctx context.Context, c *call, args A) (any, error) {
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

func (a *agent) routeDisplay(routes map[guest.Op]handler) {
	routes[guest.OpInput] = onDisplay(a, func(ctx context.Context, _ *call, x *display.Conn, events []guest.Event) (any, error) {
		return nil, x.Input(ctx, events)
	})
	routes[guest.OpType] = onDisplay(a, func(ctx context.Context, _ *call, x *display.Conn, text string) (any, error) {
		return nil, x.Type(ctx, text)
	})
	routes[guest.OpPointer] = onDisplay(a, func(ctx context.Context, _ *call, x *display.Conn, _ none) (any, error) {
		return x.Pointer(ctx)
	})
	routes[guest.OpCursor] = onDisplay(a, func(_ context.Context, _ *call, x *display.Conn, _ none) (any, error) {
		return x.Cursor()
	})
	routes[guest.OpWindows] = onDisplay(a, func(_ context.Context, _ *call, x *display.Conn, _ none) (any, error) {
		return x.Windows()
	})
	routes[guest.OpFocus] = onDisplay(a, func(ctx context.Context, _ *call, x *display.Conn, window uint32) (any, error) {
		return nil, x.Focus(ctx, window)
	})
	routes[guest.OpClose] = onDisplay(a, func(_ context.Context, _ *call, x *display.Conn, window uint32) (any, error) {
		return nil, x.CloseWindow(window)
	})
	routes[guest.OpLaunch] = onDisplay(a, func(ctx context.Context, _ *call, x *display.Conn, launch guest.Launch) (any, error) {
		return x.Launch(ctx, a.spawner, launch)
	})
	routes[guest.OpResize] = onDisplay(a, func(_ context.Context, _ *call, x *display.Conn, size guest.Size) (any, error) {
		return nil, x.Resize(size)
	})
	routes[guest.OpRest] = onDisplay(a, func(ctx context.Context, _ *call, x *display.Conn, rest guest.Rest) (any, error) {
		return x.Rest(ctx, rest)
	})
	routes[guest.OpDamage] = onDisplay(a, func(ctx context.Context, _ *call, x *display.Conn, _ none) (any, error) {
		return nil, x.AwaitDamage(ctx)
	})
	routes[guest.OpFrame] = onDisplay(a, func(_ context.Context, c *call, x *display.Conn, whole bool) (any, error) {
		return nil, x.Frame(whole, func(frame guest.Frame, pixels []byte) error {
			if err := c.Send(frame); err != nil {
				return err
			}
			_, err := c.Out().Write(pixels)
			return err
		})
	})
	routes[guest.OpTakeover] = with(func(ctx context.Context, _ *call, id int64) (any, error) {
		if desktop := a.desktop.Load(); desktop != nil {
			return nil, desktop.SetTakeover(ctx, id)
		}
		return nil, nil
	})
	routes[guest.OpClipboardGet] = onDisplay(a, func(ctx context.Context, c *call, x *display.Conn, _ none) (any, error) {
		text, err := x.Clipboard(ctx)
		if err == nil {
			_, err = c.Out().Write(text)
		}
		return nil, err
	})
	routes[guest.OpClipboardSet] = onDisplay(a, func(_ context.Context, c *call, x *display.Conn, _ none) (any, error) {
		text, err := io.ReadAll(c.In())
		if err != nil {
			return nil, err
		}
		return nil, x.SetClipboard(text)
	})
}

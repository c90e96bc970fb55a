// Package console stands in for the agent of a guest that has none. It speaks the agent's protocol to the host, and
// does what a screen, a keyboard and a tablet can through the hypervisor's VNC server.
package console

import (
	"context"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

// CPUTime is how long a guest's CPUs have run.
type CPUTime func() (time.Duration, error)

// Console is one connection to a guest's VNC server.
type Console struct {
	screen  *screen
	cpuTime CPUTime
	routes  map[guest.Op]guest.Handler

	input sync.Mutex
	hands
}

// Serve answers the host on the connection that it returns, and closes both connections when that one ends.
func Serve(vnc net.Conn, cpuTime CPUTime, workers *sync.WaitGroup) (net.Conn, error) {
	screen, err := openScreen(vnc)
	if err != nil {
		_ = vnc.Close() // The other error says more.
		return nil, fmt.Errorf("open the hypervisor's console: %w", err)
	}
	c := &Console{screen: screen, cpuTime: cpuTime, hands: hands{keys: map[uint32]bool{}}}
	c.route()
	ours, theirs := net.Pipe()
	workers.Go(func() {
		defer vnc.Close()
		defer ours.Close()
		_ = guest.Serve(ours, c.answer) // It ends when the host hangs up.
	})
	return theirs, nil
}

func (c *Console) answer(ctx context.Context, op guest.Op, call *guest.Call) (any, error) {
	if handle := c.routes[op]; handle != nil {
		return handle(ctx, call)
	}
	return nil, proto.Errorf(proto.Unsupported, "%s needs Carrel's agent, and this is a stock guest: "+
		"it has only a screen, a keyboard, a pointer, a network and its ports", op)
}

func (c *Console) route() {
	nothing := func(context.Context, *guest.Call) (any, error) { return nil, nil }
	c.routes = map[guest.Op]guest.Handler{
		// The host asks these of every guest on its own account, and can go on without their effect.
		guest.OpStart: nothing, guest.OpSync: nothing, guest.OpTrust: nothing,
		// Nothing tells what its programs are doing, so only its screen shows whether it has settled.
		guest.OpRest: func(context.Context, *guest.Call) (any, error) { return guest.Busy(""), nil },
		// A guest draws its own pointer on a plain VGA card.
		guest.OpCursor: func(context.Context, *guest.Call) (any, error) { return guest.Cursor{}, nil },

		guest.OpHello:  guest.With(c.hello),
		guest.OpIdle:   c.awaitIdle,
		guest.OpDamage: c.awaitDamage,
		guest.OpFrame:  guest.With(c.frame),
		guest.OpInput: guest.With(func(ctx context.Context, _ *guest.Call, events []guest.Event) (any, error) {
			return nil, c.play(ctx, events)
		}),
		guest.OpType: guest.With(func(ctx context.Context, _ *guest.Call, text string) (any, error) {
			return nil, c.typeText(ctx, text)
		}),
		guest.OpPointer: func(context.Context, *guest.Call) (any, error) {
			c.input.Lock()
			defer c.input.Unlock()
			return c.at, nil
		},
	}
}

func (c *Console) hello(_ context.Context, _ *guest.Call, hello guest.Hello) (any, error) {
	welcome := guest.Welcome{Version: guest.Version}
	if err := c.release(func(press guest.Event) bool { return !slices.Contains(hello.Held, press) }); err != nil {
		return nil, err
	}
	err := c.screen.sync(func() { welcome.Screen = c.screen.size })
	return welcome, err
}

func (c *Console) frame(_ context.Context, call *guest.Call, whole bool) (any, error) {
	frame, packed, err := c.screen.frame(whole)
	if err != nil {
		return nil, err
	}
	if err := call.Send(frame); err != nil {
		return nil, err
	}
	_, err = call.Out().Write(packed)
	return nil, err
}

func (c *Console) awaitDamage(ctx context.Context, _ *guest.Call) (any, error) {
	for {
		changed := false
		if err := c.screen.sync(func() { changed = !c.screen.changed.Empty() }); err != nil || changed {
			return nil, err
		}
		if err := sleep(ctx, pace); err != nil {
			return nil, err
		}
	}
}

// awaitIdle takes a system to have booted once its CPUs have rested for longer than a boot menu waits.
// One that never rests holds it for a bounded time.
func (c *Console) awaitIdle(ctx context.Context, _ *guest.Call) (any, error) {
	const sample, needed, limit = 2 * time.Second, 12 * time.Second, 8 * time.Minute
	var last time.Duration
	for started, busyAt := time.Now(), time.Now(); time.Since(started) < limit; {
		used, err := c.cpuTime()
		if err != nil {
			return nil, err
		}
		if used-last > sample/5 {
			busyAt = time.Now()
		} else if quiet := time.Since(busyAt); quiet >= needed {
			return guest.Idle{Quiet: quiet}, nil
		}
		last = used
		if err := sleep(ctx, sample); err != nil {
			return nil, err
		}
	}
	return guest.Idle{}, nil
}

package agent

import (
	"context"
	"syscall"

	"github.com/carrel-vm/carrel/guest-agent/pagerecords"
	"github.com/carrel-vm/carrel/proto/guest"
)

type (
	call    = guest.Call
	handler = guest.Handler
)

func with[A any](handle func(ctx context.Context, c *call, args A) (any, error)) handler {
	return guest.With(handle)
}

// addRoutes fills in the handler of each operation.
func (a *agent) addRoutes() {
	a.handlers = map[guest.Op]handler{
		guest.OpHello: with(a.hello),
		guest.OpStart: with(a.start),
		guest.OpEnv:   with(a.writeSessionProfile),
		guest.OpIdle:  a.idle,
		guest.OpSync:  func(context.Context, *call) (any, error) { syscall.Sync(); return nil, nil },

		guest.OpMeasure: measure,
		guest.OpTrust:   with(a.trust),
		guest.OpConnect: with(connect),

		guest.OpPageRecords: func(context.Context, *call) (any, error) { return pagerecords.Find() },
	}
	a.routeDisplay()
	a.routeElements()
	a.routeCode()
	a.routeCommands()
	a.routeTemplate()
	a.routeFiles()
	a.routeDisk()
	a.routePower()
}

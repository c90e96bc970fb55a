package main

import (
	"cmp"
	"context"
	"net"
	"net/http"

	"github.com/carrel-vm/carrel/desktop"
	"github.com/carrel-vm/carrel/fleet"
	"github.com/carrel-vm/carrel/web"
	"github.com/carrel-vm/carrel/web/router"
)

// role is what differs in running a server alone and running a fleet's node.
type role interface {
	// ports are those that it serves beside the main one.
	ports(*desktop.Service) []web.Port
	// drain comes before it stops serving.
	drain(context.Context)
	close()
}

// openRole chooses by the settings in options, and completes those.
func openRole(ctx context.Context, options *desktop.Options, accel string) (role, error) {
	settings := &options.Config
	if err := settings.Fleet.CheckNode(); err != nil {
		return nil, err
	}
	if settings.Fleet.Namespace == "" {
		return aloneRole{}, fleet.CheckRunsAlone(settings.Home)
	}
	listener, err := web.ListenForFleet(ctx, *settings, accel)
	if err != nil {
		return nil, err
	}
	settings.Fleet.Address = cmp.Or(settings.Fleet.Address, listener.Addr().String())
	node := &fleet.Node{}
	options.Join = node.Join
	return nodeRole{node, listener}, nil
}

type aloneRole struct{}

func (aloneRole) ports(*desktop.Service) []web.Port { return nil }
func (aloneRole) drain(context.Context)             {}
func (aloneRole) close()                            {}

type nodeRole struct {
	node     *fleet.Node
	listener net.Listener
}

func (r nodeRole) ports(svc *desktop.Service) []web.Port {
	wrap := func(doors http.Handler) http.Handler { return router.ForNode(r.node, svc, doors) }
	return []web.Port{{Listener: r.listener, Wrap: wrap}}
}

func (r nodeRole) drain(ctx context.Context) { r.node.DrainToStop(ctx) }
func (r nodeRole) close()                    { _ = r.listener.Close() } // Serve may have closed it.

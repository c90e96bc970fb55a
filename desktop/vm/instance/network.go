package instance

import (
	"context"
	"fmt"
	"strings"

	"github.com/carrel-vm/carrel/desktop/egress"
	"github.com/carrel-vm/carrel/desktop/vm/agent"
	"github.com/carrel-vm/carrel/proto/guest"
)

// AttachClosedNetwork gives a VM that is booting a gateway that denies everything, and keeps no record. Programs that
// look for a network as they start are then refused at once and do not wait, and a stock guest gets its address.
func (i *Instance) AttachClosedNetwork(ctx context.Context) (detach func(), err error) {
	gateway := i.host.Network.NewGateway(egress.Options{
		Secrets: func() []egress.Secret { return nil },
		Record:  func(egress.Decision) {},
		Keep:    func(string, string, int64) error { return nil },
		IsStock: func() bool { return false },
	})
	return gateway.Detach, i.AttachNetwork(ctx, gateway)
}

// AttachNetwork has a gateway serve the VM's card.
func (i *Instance) AttachNetwork(ctx context.Context, gateway *egress.Gateway) error {
	nic, err := i.Machine.Network(ctx)
	if err != nil {
		return fmt.Errorf("connect the network card: %w", err)
	}
	gateway.Attach(nic)
	if i.Stacks.IsStock() {
		i.gateway.Store(gateway)
	}
	return nil
}

// Connect opens a TCP connection to a port of the guest, for as long as use runs. It goes through the agent, since
// development servers listen on loopback, and to a stock guest through its card.
func (i *Instance) Connect(ctx context.Context, port int, use func(egress.Conn) error) error {
	if gateway := i.gateway.Load(); gateway != nil {
		return gateway.Connect(ctx, port, use)
	}
	return i.Agent.Connect(ctx, port, func(conn *agent.Conn) error { return use(conn) })
}

// InstallCA has the guest trust the gateway's authority, unless it does already.
func (i *Instance) InstallCA(ctx context.Context) error {
	roots := i.host.Network.Roots
	if held := i.roots.Load(); held != nil && *held == roots.Digest {
		return nil
	}
	if err := i.Agent.Trust(ctx, roots); err != nil {
		return fmt.Errorf("give the guest the gateway's certificate: %w", err)
	}
	i.roots.Store(&roots.Digest)
	return nil
}

// ConnectionTables reads the guest kernel's lists of its TCP connections. It leaves out what cannot be read.
func (i *Instance) ConnectionTables(ctx context.Context) string {
	const mostRead = 4 << 20
	var tables strings.Builder
	for _, path := range egress.ConnectionTables {
		// A connection that is missed is reset when it is next written to.
		_ = i.Agent.Download(ctx, guest.OpRead, guest.FileArgs{Path: []byte(path)}, &tables, mostRead)
	}
	return tables.String()
}

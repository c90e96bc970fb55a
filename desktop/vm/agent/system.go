package agent

import (
	"context"
	"time"

	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

// bootTimeout bounds each step of a cold boot, which is slow under emulation on a busy host.
const bootTimeout = 10 * time.Minute

// Hello greets the agent, waiting for it if the guest is still booting.
func (c *Client) Hello(ctx context.Context, hello guest.Hello) (guest.Welcome, error) {
	hello.Version = guest.Version
	var welcome guest.Welcome
	if err := c.ask(ctx, guest.OpHello, hello, &welcome, timeLimit); err != nil {
		return welcome, err
	}
	if welcome.Version < guest.MinVersion || welcome.Version > guest.Version {
		return welcome, proto.Errorf(proto.Unsupported, "its guest agent speaks protocol %d, and this server speaks %d to %d",
			welcome.Version, guest.MinVersion, guest.Version)
	}
	if welcome.Screen != (guest.Size{}) {
		return welcome, checkSize(welcome.Screen, proto.MaxScreenSide)
	}
	return welcome, nil
}

// Start sets up a guest that has just booted.
func (c *Client) Start(ctx context.Context, start guest.Start) error {
	return c.ask(ctx, guest.OpStart, start, nil, bootTimeout)
}

// SetEnv gives the session's variables to the guest's login shells. An older agent goes without.
func (c *Client) SetEnv(ctx context.Context, env map[string]string) error {
	err := c.ask(ctx, guest.OpEnv, env, nil, timeLimit)
	if proto.CodeOf(err) == proto.Unsupported {
		return nil
	}
	return err
}

// AwaitIdle waits for the guest's CPUs to go quiet, and returns how long they have been so.
func (c *Client) AwaitIdle(ctx context.Context) (time.Duration, error) {
	var idle guest.Idle
	err := c.ask(ctx, guest.OpIdle, nil, &idle, bootTimeout)
	return idle.Quiet, err
}

// Sync has the guest write to its disk all that is waiting.
func (c *Client) Sync(ctx context.Context) error {
	return c.ask(ctx, guest.OpSync, nil, nil, bootTimeout)
}

// AwaitPowerRequest returns once a program in the guest has asked for a reboot or a power-off.
func (c *Client) AwaitPowerRequest(ctx context.Context) (guest.PowerRequest, error) {
	var request guest.PowerRequest
	if err := c.ask(ctx, guest.OpPowerRequest, nil, &request, forEver); err != nil {
		return "", err
	}
	if request != guest.Reboot && request != guest.PowerOff {
		return "", broke("a power request of %s", proto.Quote(string(request)))
	}
	return request, nil
}

// Halt ends the guest's programs, and leaves all that they wrote on its disk. An agent that cannot do that only syncs.
func (c *Client) Halt(ctx context.Context) error {
	err := c.ask(ctx, guest.OpHalt, nil, nil, bootTimeout)
	if proto.CodeOf(err) == proto.Unsupported {
		return c.Sync(ctx)
	}
	return err
}

// Measure says what the guest has in use.
func (c *Client) Measure(ctx context.Context) (used guest.Resources, err error) {
	err = c.ask(ctx, guest.OpMeasure, nil, &used, timeLimit)
	return used, err
}

// PageRecords asks where the guest's kernel marks its free pages. Whoever reads them must check each address.
func (c *Client) PageRecords(ctx context.Context) (*guest.PageRecords, error) {
	var records guest.PageRecords
	if err := c.ask(ctx, guest.OpPageRecords, nil, &records, timeLimit); err != nil {
		return nil, err
	}
	if len(records.Spans) > guest.MaxRecordSpans {
		return nil, broke("%d spans of records", len(records.Spans))
	}
	return &records, nil
}

// Discard has the guest tell its disk which blocks deleted files have left.
func (c *Client) Discard(ctx context.Context) error {
	return c.ask(ctx, guest.OpDiscard, nil, nil, timeLimit)
}

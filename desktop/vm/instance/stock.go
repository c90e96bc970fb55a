package instance

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"time"

	"github.com/carrel-vm/carrel/desktop/egress"
	"github.com/carrel-vm/carrel/desktop/storage/disk"
	"github.com/carrel-vm/carrel/desktop/storage/snapshot"
	"github.com/carrel-vm/carrel/desktop/vm"
	"github.com/carrel-vm/carrel/images"
	"github.com/carrel-vm/carrel/proto"
)

const (
	// readyTimeout is long enough for a whole desktop to boot under emulation.
	readyTimeout = 30 * time.Minute
	readyPoll    = 250 * time.Millisecond
	clockTimeout = 30 * time.Second
)

// createWritable writes the first layer of a VM. A UEFI guest whose disk has never had variables gets an empty store.
func (h *Host) createWritable(path string, content snapshot.Content) error {
	if content.Hardware.VariablesMB == 0 {
		return disk.Create(path, content.LayerBytes())
	}
	offset := int64(content.DiskMB) << 20
	has, err := disk.HasData(h.Layers.Paths(content.Disk), offset)
	if err != nil {
		return err
	}
	if has {
		return disk.Create(path, content.LayerBytes())
	}
	uefi, err := vm.FindUEFI()
	if err != nil {
		return err
	}
	variables, err := os.ReadFile(uefi.Variables)
	if err != nil {
		return err
	}
	return disk.CreateWith(path, content.LayerBytes(), offset, variables)
}

// AwaitReadyPort waits until a stock guest that is booting takes a connection on the port that its image names.
func (i *Instance) AwaitReadyPort(ctx context.Context, port int) error {
	late := proto.Errorf(proto.Timeout, "the guest's port %d did not answer within %v of its boot", port, readyTimeout)
	ctx, cancel := context.WithTimeoutCause(ctx, readyTimeout, late)
	defer cancel()
	for {
		// A guest with no address yet answers nothing, and TCP would wait ever longer to ask again.
		attempt, giveUp := context.WithTimeout(ctx, 2*time.Second)
		err := i.Connect(attempt, port, func(egress.Conn) error { return nil })
		giveUp()
		if err == nil {
			return nil
		}
		select {
		case <-time.After(readyPoll):
		case <-i.Machine.Done():
			return errors.New("the guest powered off before it was ready")
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// SendClockRequest sends a stock guest the request with which its image sets the clock, if it has one.
func (i *Instance) SendClockRequest(ctx context.Context, hooks proto.StockHooks) error {
	if hooks.ClockURL == "" {
		return nil
	}
	ctx, cancel := context.WithTimeoutCause(ctx, clockTimeout, fmt.Errorf("there was no answer in %v", clockTimeout))
	defer cancel()
	request, port, err := images.ClockRequest(hooks, time.Now())
	if err != nil {
		return err
	}
	err = i.Connect(ctx, port, func(conn egress.Conn) error { return exchange(conn, request) })
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	if err != nil {
		return fmt.Errorf("set the guest's clock through its port %d: %w", port, err)
	}
	return nil
}

// exchange sends a request, and fails unless it succeeds.
func exchange(conn egress.Conn, request *http.Request) error {
	const mostRead, mostQuoted = 64 << 10, 300
	if err := request.Write(conn); err != nil {
		return err
	}
	response, err := http.ReadResponse(bufio.NewReader(io.LimitReader(conn, mostRead)), request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode/100 == 2 {
		return nil
	}
	said, _ := io.ReadAll(io.LimitReader(response.Body, mostQuoted)) // The status says enough.
	return proto.Errorf(proto.GuestFailed, "it answered %d: %q", response.StatusCode, said)
}

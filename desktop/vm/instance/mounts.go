package instance

import (
	"context"
	"time"

	"github.com/carrel-vm/carrel/desktop/storage/snapshot"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

// MountReadOnly makes a folder of the guest's read-only, by mounting it over itself.
func (i *Instance) MountReadOnly(ctx context.Context, path string) error {
	const mostQuoted = 500
	bind := guest.Exec{
		ID:      "p" + snapshot.NewID(5),
		Argv:    []string{"mount", "-o", "bind,ro", "--", path, path},
		User:    "root",
		Timeout: time.Minute,
	}
	var said []byte
	return i.Agent.Exec(ctx, bind, func(event proto.ProcessEvent) error {
		said = append(said, event.Data[:min(len(event.Data), mostQuoted-len(said))]...)
		if event.Exit != nil && event.Exit.ExitCode != 0 {
			return proto.Errorf(proto.GuestFailed, "mount said %q", said)
		}
		return nil
	})
}

// RemountReadOnly is MountReadOnly after a boot. It passes over a folder that root in the guest has removed.
func (i *Instance) RemountReadOnly(ctx context.Context, path string) error {
	err := i.MountReadOnly(ctx, path)
	if err == nil {
		return nil
	}
	_, statErr := i.Agent.File(ctx, guest.OpStat, guest.FileArgs{Path: []byte(path)})
	if proto.CodeOf(statErr) == proto.NotFound {
		return nil
	}
	return err
}

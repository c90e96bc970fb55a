package agent

import (
	"context"
	"time"

	"golang.org/x/sys/unix"

	"github.com/carrel-vm/carrel/guest-agent/boot"
	"github.com/carrel-vm/carrel/guest-agent/procfs"
	"github.com/carrel-vm/carrel/proto/guest"
)

// measure says what the guest has in use. It samples only when asked, so that an idle guest stays idle.
func measure(context.Context, *call) (any, error) {
	const sample = 200 * time.Millisecond
	idleBefore, totalBefore, err := boot.Idle()
	if err != nil {
		return nil, err
	}
	time.Sleep(sample)
	idle, total, err := boot.Idle()
	if err != nil {
		return nil, err
	}
	var disk unix.Statfs_t
	if err := unix.Statfs("/", &disk); err != nil {
		return nil, err
	}
	kibibytes := func(label string) uint64 { return procfs.Number("/proc/meminfo", label) << 10 }
	elapsed := max(1, total-totalBefore)
	return guest.Resources{
		CPUPercent:   100 * float64(elapsed-min(elapsed, idle-idleBefore)) / float64(elapsed),
		MemoryTotal:  kibibytes("MemTotal:"),
		MemoryUsed:   kibibytes("MemTotal:") - kibibytes("MemAvailable:"),
		MemoryCached: kibibytes("\nCached:"),
		DiskTotal:    disk.Blocks * uint64(disk.Bsize),
		DiskUsed:     (disk.Blocks - disk.Bfree) * uint64(disk.Bsize),
	}, nil
}

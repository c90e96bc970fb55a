package boot

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// Discard tells the disk of the blocks that deleted files have left. It writes out no file's data that has no blocks yet.
//
// ext4 frees such blocks when it commits its journal, which a sync of a folder forces. A worker then discards them, and
// nothing waits for that worker, so its end shows only in the disk's counters.
func (m *Machine) Discard(ctx context.Context) error {
	const quietTime = 30 * time.Millisecond
	if err := m.disk.Sync(); err != nil {
		return err
	}
	for last := ""; ; {
		discards, isIdle, err := diskCounters()
		if err != nil || isIdle && discards == last {
			return err
		}
		last = discards
		select {
		case <-time.After(quietTime):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// diskCounters reads how many discards the disk has finished, and whether it has no request under way.
func diskCounters() (discards string, isIdle bool, _ error) {
	const inFlightField, discardsField = 8, 11
	text, err := os.ReadFile(filepath.Join("/sys/block", filepath.Base(diskDevice), "stat"))
	fields := strings.Fields(string(text))
	if len(fields) <= discardsField {
		return "", true, err
	}
	return fields[discardsField], fields[inFlightField] == "0", nil
}

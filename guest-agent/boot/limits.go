package boot

import (
	"errors"
	"fmt"
	"os"
	"syscall"
)

// openFiles are the soft limit of Debian's programs, above which select() fails, and the most that the kernel allows.
var openFiles = syscall.Rlimit{Cur: 1024, Max: 1 << 20}

// settings replace the kernel's own. Most of those shrink with memory, and are raised to what distributions and their
// users set.
var settings = map[string]string{
	"fs/file-max":                   "9223372036854775807",
	"fs/inotify/max_user_instances": "1024",
	"fs/inotify/max_user_watches":   "524288",
	"kernel/pid_max":                "4194304",
	"net/unix/max_dgram_qlen":       "512",
	"vm/max_map_count":              "1048576",
	// Pages in a CPU's own list do not show as free, and so go into snapshots. The kernel lets it reach an eighth of memory.
	"vm/percpu_pagelist_high_fraction": "256",
}

// raiseFileLimit starts the agent again if it has to. Go takes the hard limit for itself, and gives children the limits
// that it started with.
func raiseFileLimit() error {
	var now syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &now); err != nil || now.Max >= openFiles.Max {
		return err
	}
	if err := syscall.Setrlimit(syscall.RLIMIT_NOFILE, &openFiles); err != nil {
		return fmt.Errorf("raise the limit on open files: %w", err)
	}
	return syscall.Exec(initPath, os.Args, os.Environ())
}

func applySettings() (err error) {
	for name, value := range settings {
		err = errors.Join(err, os.WriteFile("/proc/sys/"+name, []byte(value), 0))
	}
	return err
}

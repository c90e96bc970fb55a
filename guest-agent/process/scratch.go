package process

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/carrel-vm/carrel/guest-agent/boot"
	"github.com/carrel-vm/carrel/proto/guest"
)

// RunInScratchHome is Run for a program whose changes to the default user's home are seen by it alone, and end with it.
func (s *Spawner) RunInScratchHome(request guest.Exec) (command *Command, err error) {
	account, err := LookUp(DefaultUser)
	if err != nil {
		return nil, err
	}
	command, err = s.run(request, func() error {
		if err := coverHome(account.Home); err != nil {
			return fmt.Errorf("lay a scratch folder over %s: %w", account.Home, err)
		}
		return nil
	})
	if err == nil && command.Child != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.scratch = append(s.scratch, command.Child)
	}
	return command, err
}

// KillScratch ends all that RunInScratchHome has started.
func (s *Spawner) KillScratch() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, child := range s.scratch {
		child.Kill()
	}
	s.scratch = nil
}

// coverHome gives the thread mounts of its own, in which writes to home go to memory.
func coverHome(home string) error {
	const (
		scratch     = boot.RunDir + "/scratch"
		upper, work = scratch + "/upper", scratch + "/work"
	)
	var info unix.Stat_t
	if home == "/" || unix.Stat(home, &info) != nil {
		return nil // The user has no home.
	}
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return err
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
		return err
	}
	if err := errors.Join(os.MkdirAll(scratch, 0o700), unix.Mount("tmpfs", scratch, "tmpfs", 0, "")); err != nil {
		return err
	}
	err := errors.Join(
		os.Mkdir(work, 0o700),
		os.Mkdir(upper, os.FileMode(info.Mode).Perm()),
		os.Chown(upper, int(info.Uid), int(info.Gid)),
		unix.Chdir(home),
	)
	if err != nil {
		return err
	}
	return unix.Mount("overlay", home, "overlay", 0, "lowerdir=.,upperdir="+upper+",workdir="+work)
}

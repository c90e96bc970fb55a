// Package process runs programs in the guest, and keeps the handles and output of commands.
package process

import (
	"context"
	"errors"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/carrel-vm/carrel/proto"
)

// Spawner starts children and, as init must, reaps every process that ends.
type Spawner struct {
	mu       sync.Mutex
	children map[int]*Child
	env      map[string]string
	groups   groups
	// scratch has the children that RunInScratchHome started.
	scratch []*Child
}

// NewSpawner starts reaping. There can be only one.
func NewSpawner() (*Spawner, error) {
	s := &Spawner{children: map[int]*Child{}, env: map[string]string{"SHELL": "/bin/bash"}}
	if _, err := os.Stat(s.env["SHELL"]); err != nil {
		s.env["SHELL"] = "/bin/sh"
	}
	ended := make(chan os.Signal, 1)
	signal.Notify(ended, unix.SIGCHLD)
	go func() { // For as long as the VM runs.
		for range ended {
			s.reap()
		}
	}()
	var err error
	s.groups.limits, err = prepareGroups()
	return s, err
}

func (s *Spawner) reap() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for {
		var status unix.WaitStatus
		pid, err := unix.Wait4(-1, &status, unix.WNOHANG, nil)
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if pid <= 0 {
			return
		}
		if child := s.children[pid]; child != nil {
			delete(s.children, pid)
			child.Code = status.ExitStatus()
			if status.Signaled() {
				child.Code = 128 + int(status.Signal())
			}
			child.memoryKills = child.group.memoryKills()
			close(child.Done)
			s.groups.retire(child.group)
		}
	}
}

// Spec says how to start a child. Only Argv is required.
type Spec struct {
	Argv []string
	User string
	Cwd  string
	Env  map[string]string
	// Files are the child's descriptors from 0. A nil one among the first three is /dev/null.
	Files []*os.File
	// Terminal makes descriptor 0 the controlling terminal.
	Terminal bool
	// Shell means that the program is bash, and that sh will do in its absence.
	Shell bool
	// System keeps the child outside the memory limit that user programs share.
	System bool

	// prepare runs on the thread that starts the child, and may change that thread's namespaces.
	prepare func() error
}

// Child is a started program, in a session and a cgroup of its own.
type Child struct {
	PID int
	// Done is closed when the program has ended. Code is then its exit code.
	Done chan struct{}
	Code int

	group      group
	visiblePID int
	// memoryKills is set as the program ends.
	memoryKills uint64
}

// MemoryKills counts those of the child and all that it started which the kernel has killed for want of memory.
func (c *Child) MemoryKills() uint64 {
	select {
	case <-c.Done:
		return c.memoryKills
	default:
		return c.group.memoryKills()
	}
}

// Kill ends the child and all that it started, however they have detached themselves.
func (c *Child) Kill() {
	if c.group == "" {
		_ = unix.Kill(c.PID, unix.SIGKILL) // It may have ended already.
		return
	}
	c.group.kill()
}

// Alive reports whether the child or anything that it started still runs.
func (c *Child) Alive() bool { return c.group.populated() }

// ProgramError means that the program itself could not be run. A shell would exit with Code.
type ProgramError struct {
	Code int
	error
}

func (e ProgramError) Unwrap() error { return e.error }

// Spawn starts a child.
func (s *Spawner) Spawn(spec Spec) (*Child, error) {
	account, err := LookUp(spec.User)
	if err != nil {
		return nil, err
	}
	return s.spawnAs(account, spec)
}

// spawnAs is Spawn for a caller that has looked the user up.
func (s *Spawner) spawnAs(account Account, spec Spec) (*Child, error) {
	cwd := account.Resolve(spec.Cwd)
	if info, err := os.Stat(cwd); err != nil || !info.IsDir() {
		if spec.Cwd != "" {
			return nil, proto.Errorf(proto.Invalid, "cwd %s is not a folder in the guest", proto.Quote(cwd))
		}
		cwd = "/"
	}
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer null.Close()
	fds := slices.Repeat([]uintptr{null.Fd()}, max(3, len(spec.Files)))
	for i, file := range spec.Files {
		if file != nil {
			fds[i] = file.Fd()
		}
	}

	// The lock keeps the reaper from seeing the child before it is on the list.
	s.mu.Lock()
	defer s.mu.Unlock()
	env := s.envFor(spec, account)
	program, err := findProgram(spec.Argv[0], env["PATH"], cwd)
	if err != nil && spec.Shell {
		spec.Argv = slices.Concat([]string{"sh"}, spec.Argv[1:])
		if program, err = findProgram("sh", env["PATH"]+":"+defaultPath, cwd); err != nil {
			const advice = "the image has neither bash nor sh; give the command as argv"
			err = ProgramError{127, proto.Errorf(proto.NotFound, advice)}
		}
	}
	if err != nil {
		return nil, err
	}
	attr := &syscall.ProcAttr{
		Dir:   cwd,
		Env:   Assignments(env),
		Files: fds,
		Sys:   &syscall.SysProcAttr{Setsid: true, Setctty: spec.Terminal, Credential: &account.Credential},
	}
	child := &Child{Done: make(chan struct{})}
	if !spec.System {
		if child.group, attr.Sys.CgroupFD, err = s.groups.open(); err != nil {
			return nil, err
		}
		defer unix.Close(attr.Sys.CgroupFD)
		attr.Sys.UseCgroupFD = true
		// The child inherits it. The kernel never kills the agent, whatever it has.
		if score := child.group.oomScore(); score != 0 {
			_ = setValue(ownOOMScore, score)
			defer func() { _ = setValue(ownOOMScore, 0) }()
		}
	}
	if child.PID, err = forkExec(program, spec, attr); err != nil {
		s.groups.retire(child.group)
		return nil, explainExec(spec.Argv[0], err)
	}
	child.visiblePID = VisiblePID(child.PID)
	s.children[child.PID] = child
	return child, nil
}

// RunAsRoot runs a program that helps to set the system up, and waits for it. The system runs without it if it fails.
func (s *Spawner) RunAsRoot(ctx context.Context, argv ...string) {
	child, err := s.Spawn(Spec{Argv: argv, User: "root", Env: map[string]string{"PATH": defaultPath}})
	if err != nil {
		log.Printf("%s: %v", argv[0], err)
		return
	}
	select {
	case <-child.Done:
	case <-ctx.Done():
		child.Kill()
	}
}

func explainExec(program string, err error) error {
	switch {
	case errors.Is(err, unix.E2BIG):
		return proto.Errorf(proto.TooLarge,
			"the command is past Linux's limit of 128 KiB for one argument or variable; send it as stdin or a file")
	case errors.Is(err, unix.ENOMEM), errors.Is(err, unix.EAGAIN):
		return proto.Errorf(proto.NoCapacity, "the guest has no memory or process slot left to start %s",
			proto.Quote(program))
	case errors.Is(err, unix.ENOENT):
		return ProgramError{127, proto.Errorf(proto.NotFound, "%s: %v", program, err)}
	}
	return ProgramError{126, proto.Errorf(proto.Invalid, "%s: %v", program, err)}
}

func findProgram(name, searchPath, cwd string) (string, error) {
	if strings.Contains(name, "/") {
		return name, nil
	}
	for _, dir := range filepath.SplitList(searchPath) {
		if !filepath.IsAbs(dir) {
			dir = filepath.Join(cwd, dir)
		}
		path := filepath.Join(dir, name)
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0 {
			return path, nil
		}
	}
	return "", ProgramError{127, proto.Errorf(proto.NotFound, "%.200s: command not found", name)}
}

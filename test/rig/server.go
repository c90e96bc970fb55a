// Package rig runs real Carrel servers, as processes, for the end-to-end tests and the benchmarks.
package rig

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/carrel-vm/carrel/desktop/vm/instance"
	"github.com/carrel-vm/carrel/desktop/vm/qemu"
	carrel "github.com/carrel-vm/carrel/sdk/go"
)

// Path is a path in the checkout.
func Path(parts ...string) string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(append([]string{filepath.Dir(file), "..", ".."}, parts...)...)
}

// ImageDir holds the images and templates that every test shares, from one run to the next.
func ImageDir() string {
	cache, _ := os.UserCacheDir()
	return cmp.Or(os.Getenv("CARREL_TEST_IMAGES"), filepath.Join(cache, "carrel-test", "images"))
}

// QuickGuests is a line of configuration for tests whose guests run many programs.
const QuickGuests = "\nfixed_addresses: true\n"

// Server is a server with a state folder of its own. It can be stopped and started again.
type Server struct {
	*carrel.Client
	// Dir holds Home, the configuration and the log.
	Dir, Home string
	// Binary is the program to run, and Prefix a command to run it through.
	Binary string
	Prefix []string
	// Args follow Subcommand, which is serve unless it is set.
	Subcommand string
	Args       []string
	// User, if set, is who runs it.
	User *syscall.Credential
	// Env is added to its environment.
	Env []string

	cmd    *exec.Cmd
	exited chan error
	// logStart is where the latest run begins in the log.
	logStart int
}

// NewServer prepares a server. config is added to its YAML.
func NewServer(binary, config string) (*Server, error) {
	dir, err := os.MkdirTemp(tempDir(), "carrel-test-")
	if err != nil {
		return nil, err
	}
	s := &Server{
		// Its client sends keys as any does, but does not wait for a server that a test has stopped.
		Client: &carrel.Client{Retry: time.Nanosecond},
		Dir:    dir,
		// The name holds what breaks careless handling of paths, and is too long for a socket's address.
		Home:   filepath.Join(dir, "state, 100% ünusual?"+strings.Repeat("-", 70)),
		Binary: binary,
	}
	defaults := map[string]string{
		"image_dir":     ImageDir(),
		"guest_agent":   Path("bin", "carrel-guest"),
		"debian_mirror": os.Getenv("DEBIAN_MIRROR"),
	}
	for key, value := range defaults {
		if !strings.Contains(config, key+":") {
			config += fmt.Sprintf("\n%s: %q\n", key, value)
		}
	}
	return s, os.WriteFile(filepath.Join(dir, "config.yaml"), []byte(config), 0o644)
}

// Command is the command line, as a client of this server.
func (s *Server) Command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, s.Binary, args...)
	cmd.Env = append(os.Environ(),
		"CARREL_HOME="+s.Home,
		"CARREL_URL="+s.URL,
		"CARREL_TOKEN="+s.Token,
		"GORACE=atexit_sleep_ms=0",
	)
	return cmd
}

// serving matches the log's line in either of its formats.
var serving = regexp.MustCompile(`serving\W+url\W+(http[^ "]+)[ "]`)

// Start starts the server, on the port that it had before if it has run, and waits until it answers.
func (s *Server) Start() error {
	log, err := os.OpenFile(filepath.Join(s.Dir, "server.log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	defer log.Close()
	s.logStart = len(s.Log())
	cmd := s.serverCommand()
	cmd.Stdout = log
	cmd.Stderr = log
	s.cmd = cmd
	if err := cmd.Start(); err != nil {
		return err
	}
	exited := make(chan error, 1)
	s.exited = exited
	go func() {
		exited <- cmd.Wait()
		close(exited)
	}()
	return s.awaitServing()
}

func (s *Server) serverCommand() *exec.Cmd {
	own := []string{
		s.Binary, cmp.Or(s.Subcommand, "serve"),
		"--listen", cmp.Or(strings.TrimPrefix(s.URL, "http://"), "127.0.0.1:0"),
		"--config", filepath.Join(s.Dir, "config.yaml"),
	}
	argv := slices.Concat(s.Prefix, own, s.Args)
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir = "/"
	cmd.Env = slices.Concat(os.Environ(), s.Env, []string{"CARREL_HOME=" + s.Home, "GORACE=atexit_sleep_ms=0"})
	// If the tests are killed, the server shuts down and takes its VMs with it.
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM, Credential: s.User}
	return cmd
}

// awaitServing reads the log until the server says that it is serving. If the client has no URL yet,
// it is given the server's URL and token.
func (s *Server) awaitServing() (err error) {
	deadline := time.Now().Add(2 * time.Minute)
	for time.Now().Before(deadline) {
		if found := serving.FindStringSubmatch(s.LogOfThisRun()); found != nil {
			if s.URL == "" {
				s.URL = found[1]
				s.Token, err = carrel.ReadToken(s.Inside(s.Home))
			}
			return err
		}
		select {
		case err := <-s.exited:
			return fmt.Errorf("the server ended (%w): %s", err, s.LogOfThisRun())
		case <-time.After(10 * time.Millisecond):
		}
	}
	return fmt.Errorf("the server did not start: %s", s.Log())
}

// Inside reaches a path as the server sees it, which differs if it has mounts of its own.
func (s *Server) Inside(path string) string { return fmt.Sprintf("/proc/%d/root%s", s.PID(), path) }

// PID is the server's process.
func (s *Server) PID() int { return s.cmd.Process.Pid }

// Stop signals the server and waits for it to end.
func (s *Server) Stop(signal syscall.Signal) error {
	if s.cmd == nil || s.cmd.Process == nil {
		return nil
	}
	_ = s.cmd.Process.Signal(signal) // It may have ended already.
	err := <-s.exited
	http.DefaultClient.CloseIdleConnections()
	if signal == syscall.SIGKILL {
		return nil
	}
	return err
}

// Log is all that the server has printed.
func (s *Server) Log() string {
	data, _ := os.ReadFile(filepath.Join(s.Dir, "server.log")) // Before the first start there is none.
	return string(data)
}

// LogOfThisRun is what it has printed since it was last started.
func (s *Server) LogOfThisRun() string { return s.Log()[s.logStart:] }

// VMs lists the processes that run in this server's folders for VMs, but for the standbys, which have no guest.
func (s *Server) VMs() []int { return s.processes(false) }

// Standbys lists the others.
func (s *Server) Standbys() []int { return s.processes(true) }

func (s *Server) processes(standbys bool) (pids []int) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		link := "/proc/" + entry.Name() + "/cwd"
		if cwd, _ := os.Readlink(link); err != nil || !strings.HasPrefix(cwd, s.Home) {
			continue
		}
		_, notStandby := os.Stat(filepath.Join(link, instance.StandbyFolder))
		// One that has ended meanwhile has no such folder either.
		if _, ended := os.Readlink(link); ended == nil && (notStandby == nil) == standbys {
			pids = append(pids, pid)
		}
	}
	return pids
}

// raceOrPanic matches the log of a server that has had a data race or a panic.
var raceOrPanic = regexp.MustCompile(`DATA RACE|panic serving|\npanic: `)

// Close ends the server and its VMs, and removes its folder. It reports a data race or a panic in the log.
func (s *Server) Close() error {
	err := s.Stop(syscall.SIGKILL)
	folders, _ := os.ReadDir(filepath.Join(s.Home, "vms"))
	for _, folder := range folders {
		err = errors.Join(err, new(qemu.Driver).Reap(filepath.Join(s.Home, "vms", folder.Name())))
	}
	if log := s.Log(); raceOrPanic.MatchString(log) {
		err = errors.Join(err, fmt.Errorf("the server went wrong:\n%s", log))
	}
	return errors.Join(err, os.RemoveAll(s.Dir))
}

// ProcFigure reads a figure, such as "Private_Dirty" from "smaps_rollup", of a process.
func ProcFigure(pid int, file, name string) (value int) {
	data, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, file))
	_, rest, _ := bytes.Cut(data, []byte("\n"+name+":"))
	_, _ = fmt.Fscan(bytes.NewReader(rest), &value)
	return value
}

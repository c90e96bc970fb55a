// Package cluster runs a fleet on one machine: etcd, kube-apiserver and SeaweedFS as processes on loopback, the chart installed by helm,
// and nodes and gateways as processes with the chart's settings, keys and service accounts. There is no kubelet.
package cluster

import (
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/carrel-vm/carrel/test/rig"
)

func program(name string) string { return rig.Path(".cache", "fleet", "bin", name) }

// Part is a program that can be killed, and started again on its ports.
type Part struct {
	argv, env []string
	log       string
	ready     func() error
	cmd       *exec.Cmd
}

// Start waits until it answers.
func (p *Part) Start() error {
	log, err := os.OpenFile(p.log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	defer log.Close()
	p.cmd = exec.Command(program(p.argv[0]), p.argv[1:]...)
	p.cmd.Env, p.cmd.Dir, p.cmd.Stdout, p.cmd.Stderr = append(p.env, "HOME="+filepath.Dir(p.log)), filepath.Dir(p.log), log, log
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := p.cmd.Start(); err != nil {
		return err
	}
	for deadline := time.Now().Add(3 * time.Minute); time.Now().Before(deadline); time.Sleep(200 * time.Millisecond) {
		if err = p.ready(); err == nil {
			return nil
		}
	}
	said, _ := os.ReadFile(p.log)
	return fmt.Errorf("%s did not start: %w: %s", p.argv[0], err, said[max(0, len(said)-3000):])
}

// Kill does nothing to a part that does not run.
func (p *Part) Kill() {
	if p != nil && p.cmd != nil && p.cmd.Process != nil {
		_, _ = p.cmd.Process.Kill(), p.cmd.Wait() // It ends by that signal.
		p.cmd = nil
	}
}

// PID is its process.
func (p *Part) PID() int { return p.cmd.Process.Pid }

// freePorts are below those that the kernel gives out, so that none is taken while its part is down.
func freePorts(count int) (ports []int) {
	for ; len(ports) < count; nextPort++ {
		if listener, err := net.Listen("tcp", local(nextPort)); err == nil {
			ports, _ = append(ports, nextPort), listener.Close()
		}
	}
	return ports
}

var nextPort = 10000 + os.Getpid()%200*100

func local(port int) string { return fmt.Sprint("127.0.0.1:", port) }

// Wire carries one member's connections to the API server.
type Wire struct {
	net.Listener
	workers sync.WaitGroup

	mu  sync.Mutex
	cut bool
	// held are the open connections. While it is cut they carry nothing, and are not closed either.
	held []net.Conn
}

func newWire(to string) (*Wire, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	w := &Wire{Listener: listener}
	w.workers.Go(func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			far, err := net.Dial("tcp", to)
			if err != nil {
				_ = near.Close()
				continue
			}
			w.mu.Lock()
			w.held = append(w.held, near, far)
			w.mu.Unlock()
			for _, ends := range [][2]net.Conn{{near, far}, {far, near}} {
				w.workers.Go(func() { _, _ = io.Copy(gated{w, ends[0]}, ends[1]); _ = ends[0].Close() })
			}
		}
	})
	return w, nil
}

type gated struct {
	*Wire
	to io.Writer
}

func (g gated) Write(p []byte) (int, error) {
	g.mu.Lock()
	cut := g.cut
	g.mu.Unlock()
	if cut {
		return len(p), nil
	}
	return g.to.Write(p)
}

// Cut has it lose all that is sent.
func (w *Wire) Cut() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.cut = true
}

// Mend resets the connections, and carries new ones.
func (w *Wire) Mend() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, conn := range w.held {
		_ = conn.Close() // It may be already.
	}
	w.cut, w.held = false, nil
}

func (w *Wire) close() error {
	err := w.Close()
	w.Mend()
	w.workers.Wait()
	return err
}

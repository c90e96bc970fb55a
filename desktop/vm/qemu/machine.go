package qemu

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/carrel-vm/carrel/desktop/vm"
	"github.com/carrel-vm/carrel/desktop/vm/process"
)

type machine struct {
	dir     string
	process *process.Process
	monitor *monitor
	memory  memory
	options Options
	gate    gate
	// early is a connection to the agent that the first Dial will return.
	early net.Conn
	// stock is nil unless the guest is a stock one. stockConsole is then the host's end of its latest console.
	stock        *vm.Stock
	stockConsole atomic.Pointer[net.Conn]

	// parked is set while a capture keeps the guest stopped, and stopAsked from a Stop to the next Continue.
	parked, stopAsked atomic.Bool
	// stalled is set while the guest waits for room on the host's disk.
	stalled atomic.Bool

	// control is held while the guest is being saved or continued.
	control sync.Mutex
	layers  []string
	// lastSet is the highest number that a set of descriptors has had.
	lastSet int
	// tracked is nil until the first capture has tried to have written pages tracked.
	tracked *bool

	console process.Tail

	conns   []net.Conn
	workers sync.WaitGroup
	killed  sync.Once
}

func (d *Driver) newMachine(dir string) *machine {
	return &machine{dir: dir, options: d.Options}
}

func (m *machine) connect(ctx context.Context) error {
	console, err := dial(ctx, m.dir, "console")
	if err != nil {
		return err
	}
	m.conns = append(m.conns, console)
	m.workers.Go(func() { m.console.Keep(console) })
	conn, err := dial(ctx, m.dir, "monitor")
	if err != nil {
		return err
	}
	m.monitor, m.conns = newMonitor(conn), append(m.conns, conn)
	m.workers.Go(m.monitor.read)
	m.workers.Go(m.retryStalls)
	if err := m.monitor.run(ctx, command{name: "qmp_capabilities"}); err != nil {
		return err
	}
	// This is refused during a migration, which only an earlier server can have begun, having set it.
	capabilities := []object{{"capability": "events", "state": true}}
	_ = m.monitor.run(ctx, command{"migrate-set-capabilities", object{"capabilities": capabilities}})
	m.memory, err = locateMemory(ctx, m.monitor, m.process.PID)
	return err
}

// retryStalls continues a guest that QEMU stopped because the host's disk was full. If it still is,
// QEMU stops it again.
func (m *machine) retryStalls() {
	const retryDelay, quietTime = time.Second, 300 * time.Millisecond
	var retry, quiet <-chan time.Time
	for {
		select {
		case <-m.monitor.stalled:
			m.stalled.Store(true)
			retry, quiet = time.After(retryDelay), nil
		case <-retry:
			m.control.Lock()
			if !m.parked.Load() {
				_ = m.continueUnlessStopped(context.Background()) // It fails only if QEMU has ended.
			}
			m.control.Unlock()
			quiet = time.After(quietTime)
		case <-quiet:
			m.stalled.Store(false)
		case <-m.monitor.closed:
			m.stalled.Store(false)
			return
		}
	}
}

// recover finishes whatever an earlier server left half done, and reads the disk's layers back.
func (m *machine) recover(ctx context.Context) error {
	err := process.ReadRecord(filepath.Join(m.dir, stockFile), &m.stock)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := m.readLayers(ctx); err != nil {
		return err
	}
	if err := m.monitor.run(ctx, command{name: "migrate_cancel"}); err != nil {
		return err
	}
	if err := m.monitor.awaitSaveEnded(ctx); err != nil {
		return err
	}
	return m.Continue(ctx)
}

func (m *machine) readLayers(ctx context.Context) error {
	type node struct {
		Name    string `json:"node-name"`
		Device  string `json:"qdev"`
		Backing *node  `json:"backing"`
		// File is what the node is stored in.
		File *node `json:"parent"`
	}
	var disks []node
	if err := m.monitor.query(ctx, command{name: "query-blockstats"}, &disks); err != nil {
		return err
	}
	i := slices.IndexFunc(disks, func(n node) bool { return n.Name == diskNode || strings.Contains(n.Device, "/disk/") })
	if i < 0 {
		return errors.New("the VM has no disk")
	}
	top := &disks[i]
	if m.stock != nil {
		top = top.File
	}
	// A stock guest's lowest layer is its image.
	for n := top; n != nil && (m.stock == nil || n.Backing != nil); n = n.Backing {
		m.layers = slices.Insert(m.layers, 0, strings.TrimPrefix(n.Name, "l"))
	}
	return nil
}

// abandon kills a machine that could not be set up, and adds what QEMU said to the error.
func (m *machine) abandon(doing string, err error) error {
	m.process.Kill()
	said := m.log()
	m.Kill()
	if said != "" {
		return fmt.Errorf("%s the VM: %w: %s", doing, err, said)
	}
	return fmt.Errorf("%s the VM: %w", doing, err)
}

func (m *machine) log() string { return process.Log(filepath.Join(m.dir, logFile)) }

func (m *machine) Dial(ctx context.Context) (net.Conn, error) {
	if m.stock != nil {
		return m.dialConsole(ctx)
	}
	if conn := m.early; conn != nil {
		m.early = nil
		return conn, nil
	}
	return m.gate.dial(ctx, m.dir)
}

func (m *machine) GrowDisk(ctx context.Context, bytes int64) error {
	layers := m.Layers()
	return m.monitor.run(ctx, command{"block_resize", object{"node-name": nodeName(layers[len(layers)-1]), "size": bytes}})
}

func (m *machine) Console() string { return m.console.Last(m.process.Done) + m.log() }

// Stalled implements vm.Staller.
func (m *machine) Stalled() bool { return m.stalled.Load() }

func (m *machine) Done() <-chan struct{} { return m.process.Done }

func (m *machine) Detach() {
	m.gate.open()
	if conn := m.stockConsole.Load(); conn != nil {
		_ = (*conn).Close() // A pipe's cannot fail.
	}
	for _, conn := range append(m.conns, m.early) {
		if conn != nil {
			_ = conn.Close() // It may be closed already.
		}
	}
	m.workers.Wait()
}

func (m *machine) Kill() {
	m.killed.Do(func() {
		m.process.Kill()
		m.Detach()
		removeFolder(m.dir)
	})
}

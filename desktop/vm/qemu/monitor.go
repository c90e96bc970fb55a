package qemu

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// monitorTimeout bounds any one exchange. Saving gigabytes on a slow disk is the longest.
	monitorTimeout = 5 * time.Minute
	maxMonitorLine = 4 << 20
)

var errMonitorClosed = errors.New("QEMU has ended")

type object = map[string]any

// command is a QMP command.
type command struct {
	name      string
	arguments object
}

type message struct {
	ID     uint64          `json:"id"`
	Return json.RawMessage `json:"return"`
	Error  *struct {
		Desc string `json:"desc"`
	} `json:"error"`
	Event string `json:"event"`
	Data  struct {
		Status string `json:"status"`
		Action string `json:"action"`
	} `json:"data"`
}

// monitor is a QMP connection.
type monitor struct {
	conn   *net.UnixConn
	closed chan struct{}
	// migrated gets the final status of each migration.
	migrated chan string
	// stalled is signalled when the guest has been stopped by a full disk.
	stalled chan struct{}

	mu      sync.Mutex
	nextID  uint64
	waiting map[uint64]chan message
}

func newMonitor(conn *net.UnixConn) *monitor {
	return &monitor{
		conn: conn, closed: make(chan struct{}), migrated: make(chan string, 1), stalled: make(chan struct{}, 1),
		// Answers meant for a server that died may still come, and must not match.
		nextID: uint64(rand.Uint32()) << 16, waiting: map[uint64]chan message{},
	}
}

func (m *monitor) read() {
	defer close(m.closed)
	lines := bufio.NewScanner(m.conn)
	lines.Buffer(nil, maxMonitorLine)
	for lines.Scan() {
		var next message
		if json.Unmarshal(lines.Bytes(), &next) != nil {
			continue
		}
		switch status := next.Data.Status; {
		case next.Event == "MIGRATION" && (status == "completed" || status == "failed" || status == "cancelled"):
			offer(m.migrated, status)
		case next.Event == "BLOCK_IO_ERROR" && next.Data.Action == "stop":
			offer(m.stalled, struct{}{})
		case next.Event == "":
			m.mu.Lock()
			offer(m.waiting[next.ID], next)
			m.mu.Unlock()
		}
	}
}

func offer[T any](to chan T, value T) {
	select {
	case to <- value:
	default:
	}
}

// run sends commands together, and waits for them all. QEMU runs each even if one before it failed.
func (m *monitor) run(ctx context.Context, commands ...command) error {
	return m.exchange(ctx, nil, nil, commands)
}

// query runs a command and decodes its answer.
func (m *monitor) query(ctx context.Context, c command, result any) error {
	return m.exchange(ctx, nil, result, []command{c})
}

// runWithFile is run for commands of which the first takes a descriptor.
func (m *monitor) runWithFile(ctx context.Context, file *os.File, commands ...command) error {
	return m.exchange(ctx, unix.UnixRights(int(file.Fd())), nil, commands)
}

func (m *monitor) exchange(ctx context.Context, rights []byte, result any, commands []command) error {
	if len(commands) == 0 {
		return nil
	}
	answers := make(chan message, len(commands))
	var request []byte
	m.mu.Lock()
	first := m.nextID + 1
	for _, c := range commands {
		m.nextID++
		m.waiting[m.nextID] = answers
		fields := object{"execute": c.name, "id": m.nextID}
		if c.arguments != nil {
			fields["arguments"] = c.arguments
		}
		request = append(request, encode(fields)...)
	}
	m.mu.Unlock()
	defer func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		for i := range commands {
			delete(m.waiting, first+uint64(i))
		}
	}()
	if _, _, err := m.conn.WriteMsgUnix(request, rights, nil); err != nil {
		return errMonitorClosed
	}
	var failure error
	for _, c := range commands {
		answer, err := await(ctx, m, answers)
		if err != nil {
			return fmt.Errorf("%s: %w", c.name, err)
		}
		if answer.Error != nil && failure == nil {
			failure = fmt.Errorf("%s: %s", c.name, answer.Error.Desc)
		} else if answer.Error == nil && result != nil {
			failure = json.Unmarshal(answer.Return, result)
		}
	}
	return failure
}

func await[T any](ctx context.Context, m *monitor, from <-chan T) (value T, err error) {
	timer := time.NewTimer(monitorTimeout)
	defer timer.Stop()
	select {
	case value = <-from:
	case <-m.closed:
		err = errMonitorClosed
	case <-timer.C:
		err = fmt.Errorf("QEMU did not answer: %w", context.DeadlineExceeded)
	case <-ctx.Done():
		err = ctx.Err()
	}
	return value, err
}

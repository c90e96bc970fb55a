// Package kernel runs Python in Jupyter kernels and other languages in kernels of its own, and keeps them by name as
// contexts.
//
// A kernel and its client are both in the guest, so a pause or a fork has nothing to reconnect.
package kernel

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/carrel-vm/carrel/guest-agent/boot"
	"github.com/carrel-vm/carrel/guest-agent/process"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

// launcher starts ipykernel without its debugger and completer, which take most of its start-up, and without
// the working folder on the path, where a user's random.py would break it. The handler is for Run.nudge.
const launcher = `import sys
del sys.path[0]
import signal
signal.signal(signal.SIGURG, lambda *_: None)
sys.modules.update(debugpy=None, jedi=None)
from ipykernel.kernelapp import IPKernelApp
del sys.modules["debugpy"], sys.modules["jedi"]
IPKernelApp.launch_instance()`

const (
	startTimeout = 2 * time.Minute
	delimiter    = "<IDS|MSG>"
)

// kernel is a process that runs code, and keeps its variables.
type kernel struct {
	command *process.Command
	// submit sends code that is to run with some variables set, and makes its run the current one.
	submit func(ctx context.Context, code string, env map[string]string) (*Run, error)
	// shell and iopub are an ipykernel's sockets, for requests and for broadcasts.
	shell, iopub *socket
	// drained is a piped kernel's, and is closed once all that it wrote has been read.
	drained chan struct{}
	// current is the run that messages are for.
	current atomic.Pointer[Run]
	// memoryKills are those that earlier runs have reported.
	memoryKills atomic.Uint64
}

// message is one of Jupyter's. Content is nil if it was too large.
type message struct {
	kind, parent string
	content      []byte
}

// start runs a new ipykernel, and waits until it answers.
func start(ctx context.Context, spawner *process.Spawner, env map[string]string) (*kernel, error) {
	account, err := process.LookUp(process.DefaultUser)
	if err != nil {
		return nil, err
	}
	// Only the user can reach the sockets, so messages need no signature.
	dir := boot.RunDir + "/kernel-" + rand.Text()
	if err := os.Mkdir(dir, 0o700); err != nil {
		return nil, err
	}
	command, err := launch(spawner, dir, int(account.Uid), guest.Exec{Env: env, Background: true})
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	if command.Child == nil {
		if err := os.RemoveAll(dir); err != nil {
			return nil, err
		}
		return nil, errMissing
	}
	k := &kernel{command: command}
	k.submit = k.executeWithEnv
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	go func() { // For as long as the kernel runs.
		<-k.command.Child.Done
		k.kill()
		_ = os.RemoveAll(dir) // It is in RAM, and small.
	}()
	if err = k.connect(ctx, dir); err != nil {
		return nil, k.explainStart(ctx, err)
	}
	// An IPython that this does not suit still runs code, and shows its usual forms.
	_ = k.setUp(ctx, addForms)
	return k, nil
}

// launch writes a connection file in dir, gives both to the user, and runs ipykernel with it.
func launch(spawner *process.Spawner, dir string, uid int, request guest.Exec) (*process.Command, error) {
	const format = `{"transport":"ipc","ip":"%s/k","key":"",` +
		`"shell_port":1,"iopub_port":2,"stdin_port":3,"control_port":4,"hb_port":5}`
	file := dir + "/connection.json"
	err := errors.Join(
		os.WriteFile(file, fmt.Appendf(nil, format, dir), 0o600),
		os.Chown(file, uid, -1),
		os.Chown(dir, uid, -1),
	)
	if err != nil {
		return nil, err
	}
	request.Argv = []string{"python3", "-c", launcher, "-f", file, "--HistoryManager.enabled=False"}
	return spawner.Run(request)
}

var errMissing = proto.Errorf(proto.Unsupported,
	"this session's image has no Jupyter kernel; use the python image, or add the package python3-ipykernel")

func (k *kernel) explainStart(ctx context.Context, err error) error {
	if !k.isDead() {
		k.kill()
		return fmt.Errorf("start the kernel: %w", err)
	}
	var said []byte
	for {
		chunk, exit, err := k.command.Read(ctx, int64(len(said)), false)
		said = append(said, chunk.Data...)
		if exit != nil || err != nil || len(said) > 1<<16 {
			break
		}
	}
	if bytes.Contains(said, []byte("No module named 'ipykernel'")) {
		return errMissing
	}
	tail := bytes.TrimSpace(said[max(0, len(said)-500):])
	return proto.Errorf(proto.Conflict, "the kernel ended with code %d as it started: %s", k.command.Child.Code, tail)
}

func (k *kernel) connect(ctx context.Context, dir string) (err error) {
	if k.shell, err = k.dial(ctx, dir+"/k-1", "DEALER"); err != nil {
		return err
	}
	go k.listen(k.shell)
	if k.iopub, err = k.dial(ctx, dir+"/k-2", "SUB"); err != nil {
		return err
	}
	go k.listen(k.iopub)
	if err := k.iopub.send([]byte{1}); err != nil { // A subscription to everything.
		return err
	}
	// Broadcasts are lost until the subscription has arrived, so ask until one is heard.
	for ctx.Err() == nil && !k.isDead() {
		run, err := k.request("kernel_info_request", struct{}{})
		if err != nil {
			return err
		}
		if run.await(ctx, k, 500*time.Millisecond) {
			return nil
		}
	}
	return errors.Join(ctx.Err(), errors.New("it did not answer"))
}

func (k *kernel) dial(ctx context.Context, path, kind string) (*socket, error) {
	for {
		conn, err := net.Dial("unix", path)
		if err == nil {
			defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
			return handshake(conn, kind)
		}
		select {
		case <-time.After(100 * time.Millisecond):
		case <-k.command.Child.Done:
			return nil, err
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// listen passes a socket's messages to the current run, until the kernel ends. It never waits for the run's reader,
// since a kernel drops the broadcasts that are not taken.
func (k *kernel) listen(s *socket) {
	defer s.Close()
	for {
		parts, err := s.receive()
		if err != nil {
			return
		}
		m, ok := parseMessage(parts)
		if run := k.current.Load(); ok && run != nil {
			run.handle(m)
		}
	}
}

// parseMessage reads a Jupyter message. After the delimiter, its parts are the signature, the header, the parent's
// header, the metadata and the content.
func parseMessage(parts [][]byte) (m message, ok bool) {
	at := slices.IndexFunc(parts, func(part []byte) bool { return string(part) == delimiter })
	if at < 0 || len(parts) < at+6 {
		return message{}, false
	}
	var own, parent struct {
		ID   string `json:"msg_id"`
		Kind string `json:"msg_type"`
	}
	if json.Unmarshal(parts[at+2], &own) != nil || json.Unmarshal(parts[at+3], &parent) != nil {
		return message{}, false
	}
	return message{kind: own.Kind, parent: parent.ID, content: parts[at+5]}, true
}

// request sends a message, and makes its run the current one.
func (k *kernel) request(kind string, content any) (*Run, error) {
	run := newRun(rand.Text())
	body, err := json.Marshal(content)
	if err != nil {
		return nil, err
	}
	const format = `{"msg_id":%q,"msg_type":%q,"session":"carrel","username":"","version":"5.3","date":%q}`
	header := fmt.Appendf(nil, format, run.id, kind, time.Now().UTC().Format(time.RFC3339))
	k.current.Store(run)
	if err := k.shell.SetWriteDeadline(time.Now().Add(startTimeout)); err != nil {
		return nil, err
	}
	return run, k.shell.send([]byte(delimiter), nil, header, []byte("{}"), []byte("{}"), body)
}

func (k *kernel) execute(code string, silent bool) (*Run, error) {
	return k.request("execute_request", map[string]any{
		"code":          code,
		"silent":        silent,
		"store_history": !silent,
		"allow_stdin":   false,
		"stop_on_error": false,
	})
}

// setUp runs code that leaves no name or count behind.
func (k *kernel) setUp(ctx context.Context, code string) error {
	quoted, _ := json.Marshal(code) // A JSON string is a Python one too.
	run, err := k.execute(fmt.Sprintf("exec(%s, {})", quoted), true)
	if err != nil {
		return err
	}
	if !run.await(ctx, k, startTimeout) {
		return errors.Join(ctx.Err(), errors.New("the kernel did not answer"))
	}
	if failure := run.end.Exception; failure != nil {
		return proto.Errorf(proto.Invalid, "%s: %s", failure.Name, failure.Value)
	}
	return nil
}

// awaitLastOutput waits, if the kernel has ended, for what it wrote before it did.
func (k *kernel) awaitLastOutput() {
	if k.drained != nil && k.isDead() {
		<-k.drained
	}
}

func (k *kernel) kill() { k.command.Child.Kill() }

func (k *kernel) isDead() bool { return isClosed(k.command.Child.Done) }

func isClosed(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return false
	}
}

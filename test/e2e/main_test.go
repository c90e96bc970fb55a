//go:build vm

// Package e2e tests the product as users meet it: a server process, real VMs, and clients.
package e2e

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"image"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	_ "image/jpeg"
	_ "image/png"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/proto"
	carrel "github.com/carrel-vm/carrel/sdk/go"
	"github.com/carrel-vm/carrel/test/rig"
	"github.com/carrel-vm/carrel/test/rig/expect"
	"github.com/carrel-vm/carrel/test/rig/probed"
)

const timeLimit = expect.Timeout

// binary is built with the race detector.
var binary = rig.Path(".cache", "bin", "carrel-race")

// shared serves the tests that need no server of their own.
var shared *rig.Server

func TestMain(m *testing.M) {
	var err error
	if shared, err = rig.NewServer(binary, rig.QuickGuests); err == nil {
		err = shared.Start()
	}
	code := 1
	if err == nil {
		code = m.Run()
	}
	if err = errors.Join(err, shared.Close()); err != nil {
		fmt.Println(err)
		code = 1
	}
	os.Exit(code)
}

// rounds is how often a loop runs: the whole count in make soak, and otherwise a few times.
func rounds(few, many int) int {
	if os.Getenv("CARREL_SOAK") != "" {
		return many
	}
	return few
}

// must fails the test on an error: must(f())(t).
func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		require.NoError(t, err)
		return value
	}
}

func keep(t *testing.T, name string, data []byte) {
	t.Log("kept", rig.Keep(strings.ReplaceAll(t.Name(), "/", "-")+"-"+name, data))
}

// prepareServer uses the plain binary, since the race detector makes each first load take seconds.
func prepareServer(t *testing.T, config string) *rig.Server {
	return prepareServerWithOnly(t, config+rig.QuickGuests)
}

func prepareServerWithOnly(t *testing.T, config string) *rig.Server {
	server := must(rig.NewServer(rig.Path("bin", "carrel"), config))(t)
	t.Cleanup(func() {
		if t.Failed() {
			keep(t, "server.log", []byte(server.Log()))
		}
		require.NoError(t, server.Close())
	})
	return server
}

func ownServer(t *testing.T, config string) *rig.Server {
	server := prepareServer(t, config)
	require.NoError(t, server.Start())
	return server
}

// box is a session whose calls fail the test when they fail.
type box struct {
	*carrel.Session
	t   *testing.T
	ctx context.Context
}

// own deletes a session when the test ends. A failed test keeps its screen and its kernel's log.
func own(t *testing.T, s *carrel.Session) *box {
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
		defer cancel()
		if t.Failed() {
			if picture, err := s.Screenshot(ctx, proto.Shot{Cursor: true}); err == nil {
				keep(t, s.ID+".png", picture)
			}
			if log, err := s.Exec(ctx, proto.Exec{Command: "dmesg; ps -ef", User: "root"}); err == nil {
				keep(t, s.ID+"-console.log", []byte(log.Stdout))
			}
			keep(t, "shared-server.log", []byte(shared.Log()))
		}
		_ = s.Delete(context.WithoutCancel(ctx)) // The test may have.
	})
	ctx, cancel := context.WithTimeout(t.Context(), time.Duration(rounds(3, 30))*timeLimit)
	t.Cleanup(cancel)
	return &box{s, t, ctx}
}

func create(t *testing.T, server *rig.Server, request proto.CreateSession) *box {
	t.Helper()
	return own(t, must(server.Create(t.Context(), request))(t))
}

func headless(t *testing.T) *box { return create(t, shared, proto.CreateSession{Image: "headless"}) }

func desktop(t *testing.T) *box { return create(t, shared, proto.CreateSession{}) }

// run runs a subtest on the same session.
func (b *box) run(name string, test func(t *testing.T, b *box)) {
	b.t.Run(name, func(t *testing.T) { test(t, &box{b.Session, t, b.ctx}) })
}

func (b *box) exec(request proto.Exec) proto.ExecResult {
	b.t.Helper()
	return must(b.Exec(b.ctx, request))(b.t)
}

// sh returns the trimmed output of a command that must succeed.
func (b *box) sh(format string, args ...any) string {
	b.t.Helper()
	result := b.exec(proto.Exec{Command: fmt.Sprintf(format, args...), TimeoutMS: new(int(timeLimit.Milliseconds()))})
	require.Zero(b.t, result.ExitCode, "%s%s", result.Stdout, result.Stderr)
	return strings.TrimSpace(result.Stdout)
}

// act returns the last action's result.
func (b *box) act(actions ...proto.Action) proto.Result {
	b.t.Helper()
	return must(b.Act(b.ctx, actions...))(b.t)[len(actions)-1]
}

func (b *box) info() proto.Session { return must(b.Info(b.ctx))(b.t) }

func (b *box) write(path, content string) {
	b.t.Helper()
	require.NoError(b.t, b.WriteFile(b.ctx, path, []byte(content)))
}

func (b *box) read(path string) string {
	b.t.Helper()
	return string(must(b.ReadFile(b.ctx, path))(b.t))
}

func (b *box) socket() *carrel.Socket {
	socket := must(b.Connect(b.ctx))(b.t)
	b.t.Cleanup(func() { _ = socket.Close() })
	return socket
}

func (b *box) picture(shot proto.Shot) image.Image {
	b.t.Helper()
	return decode(b.t, must(b.Screenshot(b.ctx, shot))(b.t))
}

func decode(t *testing.T, data []byte) image.Image {
	t.Helper()
	picture, _, err := image.Decode(bytes.NewReader(data))
	require.NoError(t, err)
	return picture
}

func colourAt(picture image.Image, x, y int) string {
	r, g, b, _ := picture.At(x, y).RGBA()
	return fmt.Sprintf("%02x%02x%02x", r>>8, g>>8, b>>8)
}

func (b *box) probe(args ...string) *rig.Probe {
	probe := must(rig.StartProbe(b.ctx, b.Session, args...))(b.t)
	b.t.Cleanup(func() { _ = probe.Close() })
	return probe
}

// seen runs actions, and returns all that the probe has got since it was last asked.
func (b *box) seen(probe *rig.Probe, actions ...proto.Action) []probed.Event {
	b.t.Helper()
	must(b.Act(b.ctx, actions...))(b.t)
	return must(probe.Do(b.ctx, "mark"))(b.t)
}

// eventually waits for what happens in its own time, such as a program saving a file.
func eventually[T comparable](t *testing.T, want T, get func() T) {
	t.Helper()
	expect.Eventually(t, want, get)
}

func (b *box) awaitFile(path, want string) {
	b.t.Helper()
	eventually(b.t, want, func() string {
		data, _ := b.ReadFile(b.ctx, path)
		return string(data)
	})
}

var refused = expect.Refused

func errOf[T any](_ T, err error) error { return err }

// raw makes a request without the SDK. Headers come in pairs.
func raw(t *testing.T, server *rig.Server, method, path, body string, headers ...string) (int, http.Header, string) {
	t.Helper()
	return expect.Answer(t, server.Token, method, server.URL+path, body, headers...)
}

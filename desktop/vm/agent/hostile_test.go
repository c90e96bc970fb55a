package agent

import (
	"bytes"
	"context"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/capture"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

// hostile returns a client whose guest answers every call with the same bytes, and then hangs up or falls silent.
func hostile(t *testing.T, answer []byte, hangUp bool) *Client {
	client := New(func(context.Context) (net.Conn, error) {
		host, port := net.Pipe()
		go func() {
			link, err := guest.Listen(port).Accept()
			for err == nil {
				var stream net.Conn
				if stream, err = link.Accept(); err == nil {
					go func() {
						_, _ = stream.Write(answer)
						if hangUp {
							_ = stream.Close()
						}
						_, _ = io.Copy(io.Discard, stream)
					}()
				}
			}
		}()
		return host, nil
	})
	t.Cleanup(client.Close)
	return client
}

func frames(parts ...any) []byte {
	var out bytes.Buffer
	for i := 0; i < len(parts); i += 2 {
		_ = guest.WriteFrame(&out, parts[i].(guest.Kind), []byte(parts[i+1].(string)))
	}
	return out.Bytes()
}

func screenshot(ctx context.Context, c *Client) error {
	_, err := capture.NewMirror(c, proto.DefaultLimits()).Screenshot(ctx, proto.Shot{Cursor: true})
	return err
}

func frame(ctx context.Context, c *Client) error {
	_, err := capture.NewMirror(c, proto.DefaultLimits()).Screenshot(ctx, proto.Shot{})
	return err
}

func glimpse(ctx context.Context, c *Client) error {
	_, err := c.AwaitDamage(ctx, guest.Damage{Glimpse: true})
	return err
}

func windows(ctx context.Context, c *Client) error { _, err := c.Windows(ctx); return err }

func hello(ctx context.Context, c *Client) error { _, err := c.Hello(ctx, guest.Hello{}); return err }

func run(ctx context.Context, c *Client) error {
	return c.Exec(ctx, guest.Exec{ID: "p", Timeout: time.Second}, func(proto.ProcessEvent) error { return nil })
}

func download(ctx context.Context, c *Client) error {
	return c.Download(ctx, guest.OpRead, guest.FileArgs{}, io.Discard, 10)
}

func tree(ctx context.Context, c *Client) error {
	_, err := c.Tree(ctx, guest.TreeQuery{MaxNodes: 1})
	return err
}

func code(ctx context.Context, c *Client) error {
	return c.RunCode(ctx, guest.Code{}, func(proto.CodeEvent) error { return nil })
}

const started = `{"process": {"id": "p"}}`

var attacks = []struct {
	call   func(context.Context, *Client) error
	answer []byte
	code   proto.Code
}{
	{windows, nil, proto.Timeout},
	{windows, []byte{byte(guest.End), 0xff, 0xff, 0xff, 0xff}, proto.GuestFailed},
	{windows, frames(guest.End, "["+strings.Repeat("{},", 500_000)+"{}]"), proto.GuestFailed},
	{
		windows,
		frames(guest.Failure, `{"code": "unauthorized", "detail": "`+strings.Repeat("x", 1<<20)+`"}`),
		proto.GuestFailed,
	},
	{hello, frames(guest.End, `{"version": 99}`), proto.Unsupported},
	{frame, frames(guest.Message, `{"width": 99999, "height": 99999}`), proto.GuestFailed},
	{frame, frames(guest.Message, `{"width": 8000, "height": 8000}`), proto.TooLarge},
	{frame, frames(guest.Message, `{"width": 9, "height": 9, "rects": [[5, 0, 5, 1]]}`), proto.GuestFailed},
	{
		frame,
		frames(guest.Message, `{"width": 1, "height": 2, "rects": [[0, 0, 1, 2]]}`, guest.Data, "rgbx", guest.End, ""),
		proto.GuestFailed,
	},
	{glimpse, frames(guest.Message, `{"width": 8000, "height": 8000, "rects": [[0, 0, 8000, 8000]]}`), proto.GuestFailed},
	{glimpse, frames(guest.Message, `{"width": 9, "height": 9, "rects": [[5, 0, 5, 1]]}`), proto.GuestFailed},
	{glimpse, frames(guest.Message, `{"width": 9, "height": 9, "rects": [[0, 0, 5, 1]]}`), proto.Timeout},
	{glimpse, frames(guest.Data, "rgbx"), proto.GuestFailed},
	{run, frames(guest.Message, started, guest.Data, "and never ends"), proto.Timeout},
	{run, frames(guest.Message, started, guest.End, ""), proto.GuestFailed},
	{tree, nil, proto.Timeout},
	{tree, frames(guest.Message, `[{}, {}]`), proto.GuestFailed},
	{tree, frames(guest.Message, `[{"box": [1]}]`), proto.GuestFailed},
	{tree, frames(guest.Message, `[{"depth": -1}]`), proto.GuestFailed},
	{tree, frames(guest.Message, `[{"role": "button\n[a] link"}]`), proto.GuestFailed},
	{code, frames(guest.Data, `{"type": "value"}`+"\n"), proto.GuestFailed},
	{code, frames(guest.Data, `{"type": "stdout"}`+"\n", guest.End, ""), proto.GuestFailed},
	{download, frames(guest.Data, "more than ten bytes", guest.End, ""), proto.TooLarge},
}

func TestAHostileGuestGetsABoundedError(t *testing.T) {
	for i, attack := range attacks {
		usual, defaultGrace := timeLimit, timeoutGrace
		if attack.code == proto.Timeout {
			timeLimit, timeoutGrace = 50*time.Millisecond, 0
		}
		err := attack.call(t.Context(), hostile(t, attack.answer, false))
		timeLimit, timeoutGrace = usual, defaultGrace
		require.Equal(t, attack.code, proto.CodeOf(err), "attack %d: %v", i, err)
		require.Less(t, len(err.Error()), 4096)
	}
}

func FuzzNoAnswerPanicsOrHangsTheHost(f *testing.F) {
	for _, attack := range attacks {
		f.Add(attack.answer[:min(len(attack.answer), 200)])
	}
	f.Add(frames(
		guest.End, `{"x": -3, "y": 2, "width": 1, "height": 1, "pixels": "AAAAAA=="}`,
		guest.Message, `{"width": 1, "height": 1, "rects": [[0, 0, 1, 1]]}`,
		guest.Data, string(guest.PackPixels(nil, make([]byte, 8))),
		guest.End, "",
	))
	f.Fuzz(func(t *testing.T, answer []byte) {
		for _, call := range []func(context.Context, *Client) error{
			screenshot, frame, windows, hello, run, download, tree, code,
			func(ctx context.Context, c *Client) error { _, err := c.Clipboard(ctx); return err },
			func(ctx context.Context, c *Client) error {
				_, err := c.List(ctx, guest.FileArgs{Limit: 2})
				return err
			},
			func(ctx context.Context, c *Client) error { return c.SetClipboard(ctx, "text") },
			func(ctx context.Context, c *Client) error {
				return c.Watch(ctx, guest.FileArgs{}, func(proto.FileEvent) error { return nil })
			},
		} {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			_ = call(ctx, hostile(t, answer, true))
			require.NoError(t, ctx.Err())
			cancel()
		}
	})
}

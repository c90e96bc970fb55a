package live

import (
	"bytes"
	"context"
	"encoding/json"

	"github.com/gorilla/websocket"

	"github.com/carrel-vm/carrel/proto"
)

// serveTerminal runs a shell for as long as the socket is open. The first message is its size.
func (v *viewer) serveTerminal(ctx context.Context) error {
	var size proto.TerminalSize
	v.SetReadLimit(int64(v.svc.Config.Limits.BodyBytes))
	if err := v.ReadJSON(&size); err != nil {
		return proto.Errorf(proto.Invalid, "read the terminal's size: %v", err)
	}
	started := false
	return v.session.Terminal(ctx, size, func(event proto.ProcessEvent) error {
		if event.Type == proto.EventStart && !started {
			started = true
			v.also(func() error { return v.feedTerminal(ctx, event.Process.ID) })
		} else if len(event.Data) > 0 {
			return v.SendBinary(event.Data)
		}
		return nil
	})
}

func (v *viewer) feedTerminal(ctx context.Context, process string) error {
	for {
		kind, data, err := v.ReadMessage()
		if err != nil {
			return err
		}
		var size proto.TerminalSize
		if kind == websocket.BinaryMessage {
			err = v.session.Stdin(ctx, process, bytes.NewReader(data), int64(len(data)), false)
		} else if json.Unmarshal(data, &size) == nil {
			err = v.session.ResizeTerminal(ctx, process, size)
		}
		if err != nil {
			return err
		}
	}
}

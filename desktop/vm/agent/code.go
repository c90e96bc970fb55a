package agent

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"

	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

// Preload leaves a kernel running that has imported some modules.
func (c *Client) Preload(ctx context.Context, modules []string) error {
	return c.ask(ctx, guest.OpPreload, modules, nil, forEver)
}

func isPython(language proto.Language) bool { return language == "" || language == proto.Python }

// RunCode runs code, and emits its events up to the end. It may wait its turn for any time.
func (c *Client) RunCode(ctx context.Context, request guest.Code, emit func(proto.CodeEvent) error) error {
	op := guest.OpCode
	if !isPython(request.Language) {
		op = guest.OpCodeIn
	}
	return c.do(ctx, op, request, forEver, func(k *call) error {
		lines := bufio.NewScanner(k.data())
		lines.Buffer(nil, guest.MaxCodeEvent+1)
		for lines.Scan() {
			var said proto.CodeEvent
			if err := json.Unmarshal(lines.Bytes(), &said); err != nil {
				return cmp.Or(lines.Err(), broke("%.200s", err))
			}
			event := proto.CodeEvent{Type: said.Type}
			switch {
			case said.Type == proto.EventEnd && said.End != nil:
				k.timeLimit, event.End = timeLimit, said.End
				_ = k.expect(guest.End, nil) // It only frees the stream.
				return emit(event)
			case said.Type == proto.EventStdout, said.Type == proto.EventStderr:
				event.Text = said.Text
			case (said.Type == proto.EventDisplay || said.Type == proto.EventValue) && said.Display != nil:
				event.Display = said.Display
			default:
				return broke("an event of the type %s", proto.Quote(said.Type))
			}
			if err := emit(event); err != nil {
				return err
			}
		}
		if err := lines.Err(); err != nil && !errors.Is(err, bufio.ErrTooLong) {
			return err
		}
		return broke("a run of code that has no end")
	})
}

// Contexts lists the contexts.
func (c *Client) Contexts(ctx context.Context) ([]proto.Context, error) {
	var list []proto.Context
	err := c.ask(ctx, guest.OpContexts, nil, &list, timeLimit)
	for i := range list {
		list[i].Language = cmp.Or(list[i].Language, proto.Python)
	}
	return append([]proto.Context{}, list...), err
}

// CreateContext starts a context.
func (c *Client) CreateContext(ctx context.Context, request proto.CreateContext) (made proto.Context, err error) {
	op := guest.OpContextCreate
	if !isPython(request.Language) {
		op = guest.OpContextCreateIn
	}
	err = c.ask(ctx, op, request, &made, timeLimit)
	made.Language = cmp.Or(request.Language, proto.Python)
	return made, err
}

// OnContext interrupts, restarts or deletes a context.
func (c *Client) OnContext(ctx context.Context, op guest.Op, name string) error {
	return c.ask(ctx, op, name, nil, timeLimit)
}

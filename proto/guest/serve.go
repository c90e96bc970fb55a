package guest

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"time"

	"github.com/hashicorp/yamux"

	"github.com/carrel-vm/carrel/proto"
)

// ErrLinkLost ends the calls of a host that has been replaced by another.
var ErrLinkLost = errors.New("the link to the host was lost")

// Handler answers one call. Its result goes in the End frame.
type Handler func(ctx context.Context, c *Call) (any, error)

type frame struct {
	kind    Kind
	payload []byte
}

// Call is a request being answered. A stream carries one call after another.
type Call struct {
	Stream *yamux.Stream
	frames chan frame
	args   json.RawMessage
	// held is output that goes with the frame that ends the call.
	held bytes.Buffer
}

// Answer is a Handler for every operation.
type Answer func(context.Context, Op, *Call) (any, error)

// Serve answers one host after another, until the port fails.
// The calls are not waited for: one that is stuck must not keep the next host out.
func Serve(port Port, answer Answer) error {
	listener := Listen(port)
	for {
		link, err := listener.Accept()
		if err != nil {
			return err
		}
		for {
			stream, err := link.AcceptStream()
			if err != nil {
				break
			}
			go serve(stream, answer)
		}
		_ = link.Close() // It has no error to return.
	}
}

// serve answers the calls on a stream. Their context ends when the host hangs up.
func serve(stream *yamux.Stream, answer Answer) {
	defer stream.Close()
	ctx, cancel := context.WithCancelCause(context.Background())
	defer cancel(nil)
	c := &Call{Stream: stream, frames: make(chan frame, 2)}
	go c.receive(ctx, cancel)
	for first := range c.frames {
		var request Request
		// After a call has failed early, the rest of its data is still to come.
		if first.kind != Message || json.Unmarshal(first.payload, &request) != nil {
			continue
		}
		c.args = request.Args
		result, err := answer(ctx, request.Op, c)
		if err != nil {
			err = c.finish(Failure, proto.AsError(err))
		} else {
			err = c.finish(End, result)
		}
		if err != nil {
			return
		}
	}
}

// finish sends the frame that ends the call.
func (c *Call) finish(kind Kind, v any) error {
	if c.held.Len() == 0 {
		return WriteJSON(c.Stream, kind, v)
	}
	if err := WriteJSON(&c.held, kind, v); err != nil {
		return err
	}
	_, err := c.held.WriteTo(c.Stream)
	return err
}

func (c *Call) receive(ctx context.Context, cancel context.CancelCauseFunc) {
	defer close(c.frames)
	for {
		kind, payload, err := ReadFrame(c.Stream, nil, MaxRequest)
		if err != nil {
			if c.Stream.Session().IsClosed() {
				err = ErrLinkLost
			}
			cancel(err)
			_ = c.Stream.SetWriteDeadline(time.Unix(1, 0)) // It cannot fail.
			return
		}
		select {
		case c.frames <- frame{kind, payload}:
		case <-ctx.Done():
			return
		}
	}
}

// In reads the data that follows the request.
func (c *Call) In() io.Reader {
	return &DataReader{Next: func() (Kind, []byte, error) {
		next, ok := <-c.frames
		if !ok {
			return 0, nil, io.EOF
		}
		return next.kind, next.payload, nil
	}}
}

// Out sends data ahead of the result.
func (c *Call) Out() io.Writer { return DataWriter{W: c.Stream} }

// Send sends a message ahead of the result.
func (c *Call) Send(message any) error { return WriteJSON(c.Stream, Message, message) }

// SendLast sends a message and data, after which the handler must send nothing. If they are small they go with the
// result, since each write leaves the VM.
func (c *Call) SendLast(message any, data []byte) error {
	var out io.Writer = c.Stream
	if len(data) <= smallPayload {
		out = &c.held
	}
	if err := WriteJSON(out, Message, message); err != nil {
		return err
	}
	_, err := DataWriter{W: out}.Write(data)
	return err
}

// With makes a handler of a function that takes decoded arguments.
func With[A any](handle func(ctx context.Context, c *Call, args A) (any, error)) Handler {
	// The decoder studies a type when it first meets it. Done now, that is in the template, and no session repeats it.
	_ = json.Unmarshal([]byte("{}"), new(A))
	return func(ctx context.Context, c *Call) (any, error) {
		var args A
		if len(c.args) > 0 {
			if err := json.Unmarshal(c.args, &args); err != nil {
				return nil, err
			}
		}
		return handle(ctx, c, args)
	}
}

package carrel

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strconv"

	"github.com/carrel-vm/carrel/proto"
)

// FromNow is the cursor of an event stream that leaves out the past.
const FromNow = -1

// Events is the event stream. It carries on from its cursor if its connection is lost. Close it when done.
type Events struct {
	// Cursor is that of the last event read. A later stream can start after it.
	Cursor int64

	ctx     context.Context
	client  *Client
	session string
	stream  *Stream[proto.Event]
}

// Events follows every entry of the client's tenant as it begins and ends, after a cursor: 0 for all, or FromNow.
// session is optional.
func (c *Client) Events(ctx context.Context, session string, after int64) (*Events, error) {
	e := &Events{Cursor: after, ctx: ctx, client: c, session: session}
	if err := e.open(); err != nil {
		return nil, err
	}
	return e, nil
}

func (e *Events) open() error {
	_, err := e.client.persist(e.ctx, func() error {
		query := url.Values{"session": {e.session}}
		if e.Cursor >= 0 {
			query.Set("after", strconv.FormatInt(e.Cursor, 10))
		}
		body, err := e.client.send(e.ctx, http.MethodGet, "/events", query, nil)
		stream, err := openStream(body, err, func(event proto.Event) *proto.Error { return event.Error })
		if err != nil {
			return err
		}
		first, err := stream.Next()
		if err != nil {
			return errors.Join(err, stream.Close())
		}
		e.stream, e.Cursor = stream, first.Cursor
		return nil
	})
	return err
}

// Next waits for an event that has an entry.
func (e *Events) Next() (proto.Event, error) {
	for {
		event, err := e.stream.Next()
		if err == nil {
			e.Cursor = event.Cursor
			if event.Entry != nil {
				return event, nil
			}
			continue
		}
		_ = e.stream.Close()
		if isLost(err) && e.ctx.Err() == nil && e.client.Retry >= 0 {
			err = e.open()
		}
		if err != nil {
			return event, err
		}
	}
}

// Close ends the stream.
func (e *Events) Close() error { return e.stream.Close() }

// Audit streams the hash chains that the client sees, as JSON Lines. audit.Verify checks them.
func (c *Client) Audit(ctx context.Context) (io.ReadCloser, error) {
	return c.send(ctx, http.MethodGet, "/audit", nil, nil)
}

// AuditHeads gives the present head of each, as JSON Lines, to be kept somewhere else.
func (c *Client) AuditHeads(ctx context.Context) ([]byte, error) {
	return c.exchange(ctx, http.MethodGet, "/audit/heads", nil, nil)
}

// Purge destroys all that is stored of some sessions. The receipt says whether anything still has their data.
func (c *Client) Purge(ctx context.Context, request proto.Purge) (proto.Receipt, error) {
	return call[proto.Receipt](ctx, c, http.MethodPost, "/purge", nil, request)
}

// Metrics are in Prometheus's text format.
func (c *Client) Metrics(ctx context.Context) (string, error) {
	data, err := c.exchange(ctx, http.MethodGet, "/metrics", nil, nil)
	return string(data), err
}

package carrel

import (
	"context"
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/gorilla/websocket"

	"github.com/carrel-vm/carrel/proto"
)

// Socket is a session's action socket. Keys and buttons held through it are released when it closes.
// It is safe for concurrent use, and batches run in the order that they are sent.
//
// If its connection is lost it makes another, and sends again what has not been answered, each batch under its key.
// It does not while it may hold a key or a button down, since the batches that follow would count on that.
type Socket struct {
	// Events delivers the server's events, such as proto.SocketRestored. Those that find it full are dropped.
	Events <-chan string

	session *Session
	// open ends when it is closed.
	open   context.Context
	close  context.CancelFunc
	closed chan struct{}
	err    error
	// writing keeps ids in the order of their frames.
	writing sync.Mutex
	lastID  int

	mu      sync.Mutex
	conn    *websocket.Conn
	waiting []*Pending
	holds   map[string]bool
}

// answer is a frame from the server. The type of its results depends on the request.
type answer struct {
	proto.ModelReply
	Error *proto.Error `json:"error"`
	Event string       `json:"event"`
}

func (c *Client) upgrade(ctx context.Context, path string) (*websocket.Conn, error) {
	address := "ws" + strings.TrimPrefix(c.address(path, nil), "http")
	dialer := *websocket.DefaultDialer
	if c.HTTP != nil {
		if transport, ok := c.HTTP.Transport.(*http.Transport); ok {
			dialer.TLSClientConfig = transport.TLSClientConfig
			dialer.NetDialContext = transport.DialContext
			dialer.Proxy = transport.Proxy
		}
	}
	conn, response, err := dialer.DialContext(ctx, address, c.Header())
	if response != nil {
		defer response.Body.Close()
		answered.Store(c.URL, true)
	}
	if errors.Is(err, websocket.ErrBadHandshake) {
		return nil, problem(response)
	}
	if err != nil {
		return nil, c.explain(err)
	}
	return conn, nil
}

// Connect opens the action socket.
func (s *Session) Connect(ctx context.Context) (*Socket, error) {
	events := make(chan string, 64)
	socket := &Socket{Events: events, session: s, closed: make(chan struct{}), holds: map[string]bool{}}
	var err error
	if socket.conn, err = socket.dial(ctx); err != nil {
		return nil, err
	}
	socket.open, socket.close = context.WithCancel(context.Background())
	go socket.receive(events)
	return socket, nil
}

func (s *Socket) dial(ctx context.Context) (conn *websocket.Conn, err error) {
	_, err = s.session.client.persist(ctx, func() (err error) {
		conn, err = s.session.client.upgrade(ctx, s.session.path("/ws"))
		return err
	})
	return conn, err
}

func (s *Socket) receive(events chan<- string) {
	var resending sync.WaitGroup
	defer close(events)
	defer close(s.closed)
	defer resending.Wait()
	for conn := s.conn; conn != nil; conn = s.reconnect(&resending) {
		s.err = proto.Errorf(proto.OutcomeUnknown, "the action socket closed: %v", s.read(conn, events))
		_ = conn.Close() // It has failed.
	}
}

func (s *Socket) read(conn *websocket.Conn, events chan<- string) error {
	for {
		var reply answer
		if err := conn.ReadJSON(&reply); err != nil {
			return err
		}
		if reply.ID == nil && reply.Error == nil {
			select {
			case events <- reply.Event:
			default:
			}
			continue
		}
		s.mu.Lock()
		if len(s.waiting) > 0 {
			s.waiting[0].reply <- reply
			s.waiting = s.waiting[1:]
		}
		s.mu.Unlock()
	}
}

// reconnect returns nil if the socket is over.
func (s *Socket) reconnect(resending *sync.WaitGroup) *websocket.Conn {
	s.mu.Lock()
	holds := len(s.holds) > 0 || slices.ContainsFunc(s.waiting, func(p *Pending) bool { return p.amidHold })
	s.mu.Unlock()
	if holds || s.open.Err() != nil || s.session.client.Retry < 0 {
		return nil
	}
	conn, err := s.dial(s.open)
	if err != nil {
		return nil
	}
	s.writing.Lock()
	s.mu.Lock()
	defer s.mu.Unlock()
	again := slices.Clone(s.waiting)
	s.conn = conn
	if s.open.Err() != nil {
		_ = conn.Close() // It was closed meanwhile, as the next read finds.
	}
	// The answers must be read while the frames are written.
	resending.Go(func() {
		defer s.writing.Unlock()
		for _, p := range again {
			_ = conn.WriteMessage(websocket.TextMessage, p.frame) // The next read finds any failure.
		}
	})
	return conn
}

// Pending is a batch that has been sent.
type Pending struct {
	socket *Socket
	frame  []byte
	reply  chan answer
	err    error
	// amidHold means that something was held down when it was sent.
	amidHold bool
}

// Send sends a batch without waiting for those before it.
func (s *Socket) Send(actions ...proto.Action) *Pending {
	return s.sendActions(context.Background(), actions)
}

func (s *Socket) sendActions(ctx context.Context, actions []proto.Action) *Pending {
	headers := proto.FrameHeaders{IdempotencyKey: s.session.client.keyFor(ctx, proto.Batch{Actions: actions})}
	return s.send(func(id json.RawMessage) any {
		return proto.SocketRequest{ID: id, Actions: append([]proto.Action{}, actions...), FrameHeaders: headers}
	}, actions...)
}

func (s *Socket) send(request func(id json.RawMessage) any, actions ...proto.Action) *Pending {
	s.writing.Lock()
	defer s.writing.Unlock()
	s.lastID++
	frame, err := encode(request(json.RawMessage(strconv.Quote(strconv.Itoa(s.lastID)))))
	if err != nil {
		return &Pending{err: err}
	}
	p := &Pending{socket: s, frame: frame, reply: make(chan answer, 1)}
	s.mu.Lock()
	conn := s.conn
	s.waiting, p.amidHold = append(s.waiting, p), len(s.holds) > 0
	for _, a := range actions {
		if what, down := strings.CutSuffix(a.Type, "_down"); down {
			s.holds[what+a.Key+a.Button] = true
		} else if what, up := strings.CutSuffix(a.Type, "_up"); up {
			delete(s.holds, what+a.Key+a.Button)
		}
	}
	s.mu.Unlock()
	if conn.WriteMessage(websocket.TextMessage, frame) != nil {
		_ = conn.Close() // The reader then makes another, or gives up.
	}
	return p
}

// Wait returns the batch's results, as Session.Act does. Call it once.
func (p *Pending) Wait(ctx context.Context) ([]proto.Result, error) {
	reply, err := p.wait(ctx)
	if err != nil {
		return nil, err
	}
	results := make([]proto.Result, len(reply.Results))
	for i, raw := range reply.Results {
		if err := json.Unmarshal(raw, &results[i]); err != nil {
			return nil, err
		}
	}
	return results, firstFailure(results)
}

func (p *Pending) wait(ctx context.Context) (reply answer, err error) {
	if p.err != nil {
		return reply, p.err
	}
	select {
	case reply = <-p.reply:
	case <-ctx.Done():
		return reply, ctx.Err()
	case <-p.socket.closed:
		select {
		case reply = <-p.reply:
		default:
			return reply, p.socket.err
		}
	}
	if reply.Error != nil {
		return reply, reply.Error
	}
	return reply, nil
}

// Act sends a batch and waits for it.
func (s *Socket) Act(ctx context.Context, actions ...proto.Action) ([]proto.Result, error) {
	return s.sendActions(ctx, actions).Wait(ctx)
}

// Close closes the socket. Batches that have not finished are abandoned.
func (s *Socket) Close() error {
	s.mu.Lock()
	s.close()
	err := s.conn.Close()
	s.mu.Unlock()
	<-s.closed
	if errors.Is(err, net.ErrClosed) {
		return nil
	}
	return err
}

// Package live sends a session's screen to a viewer, over a websocket.
//
// Text frames describe the session, first and whenever its state changes. A binary frame is a change
// of the picture: the screen's width and height, then for each patch its x, y, length and PNG. Lengths
// take four bytes and the rest two, big-endian. The viewer sends any frame to say that it has drawn one.
package live

import (
	"context"
	"encoding/binary"
	"net/http"
	"sync"
	"time"

	"github.com/carrel-vm/carrel/capture"
	"github.com/carrel-vm/carrel/desktop"
	"github.com/carrel-vm/carrel/desktop/identity"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/web/api"
	"github.com/carrel-vm/carrel/web/reply"
)

const (
	// window is how many frames may be on their way. A slow viewer gets fewer frames, not older ones.
	window        = 2
	frameInterval = time.Second / 30
)

// status is what a link may know of its session.
type status struct {
	ID         string      `json:"id"`
	Name       string      `json:"name,omitempty"`
	Image      string      `json:"image"`
	State      proto.State `json:"state"`
	Accel      string      `json:"accel"`
	CanControl bool        `json:"can_control"`
}

// Register adds the screen socket to a mux.
func Register(mux *http.ServeMux, svc *desktop.Service) {
	mux.HandleFunc("GET /v1/sessions/{id}/screen", func(w http.ResponseWriter, r *http.Request) {
		caller, err := api.Authenticate(svc, r, true)
		var session *desktop.Handle
		if err == nil {
			session, err = caller.Session(r.PathValue("id"))
		}
		if err != nil {
			reply.Error(w, err)
			return
		}
		reply.Upgrade(w, r, caller.Identity(), func(ctx context.Context, socket *reply.Socket, stop func(error)) {
			v := viewer{socket, session, make(chan struct{}, window)}
			for range window - 1 {
				v.drawn <- struct{}{}
			}
			var helpers sync.WaitGroup
			defer helpers.Wait()
			helpers.Go(func() { stop(v.receive()) })
			helpers.Go(func() { stop(v.describe(ctx)) })
			stop(session.Watch(ctx, func(update capture.Update) error { return v.show(ctx, update) }))
		})
	})
}

type viewer struct {
	*reply.Socket
	session *desktop.Handle
	// drawn holds a token for each further frame that may be sent.
	drawn chan struct{}
}

func (v viewer) receive() error {
	for v.SetReadLimit(1024); ; {
		if _, _, err := v.ReadMessage(); err != nil {
			return err
		}
		select {
		case v.drawn <- struct{}{}:
		default:
		}
	}
}

func (v viewer) describe(ctx context.Context) error {
	events, unsubscribe := v.session.Events()
	defer unsubscribe()
	for {
		info := v.session.Info()
		if err := v.Send(status{info.ID, info.Name, info.Image, info.State, info.Accel, v.session.Identity().Role != identity.Watcher}); err != nil {
			return err
		}
		select {
		case _, open := <-events:
			if !open {
				return proto.Errorf(proto.NotFound, "the session has been deleted")
			}
		case <-ctx.Done():
			return nil
		}
	}
}

// show returns when the viewer has room for another frame, so that the next is taken as late as can be.
func (v viewer) show(ctx context.Context, update capture.Update) error {
	pace := time.After(frameInterval)
	pair := func(out []byte, a, b int) []byte {
		return binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint16(out, uint16(a)), uint16(b))
	}
	frame := pair(nil, update.Screen.Width, update.Screen.Height)
	for _, patch := range update.Patches {
		frame = append(binary.BigEndian.AppendUint32(pair(frame, patch.X, patch.Y), uint32(len(patch.PNG))), patch.PNG...)
	}
	if err := v.SendBinary(frame); err != nil {
		return err
	}
	select {
	case <-v.drawn:
		<-pace
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

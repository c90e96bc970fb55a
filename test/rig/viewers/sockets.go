package viewers

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"image"
	"image/draw"
	"image/png"
	"net"
	"net/url"
	"strings"
	"sync/atomic"

	"github.com/gorilla/websocket"
	"github.com/pion/ice/v4"
	"github.com/pion/webrtc/v4"
)

// SocketURL is the address of one of the sockets of a link's session.
func SocketURL(link, route string) string {
	u, _ := url.Parse(link) // The server made it.
	return fmt.Sprintf("ws://%s/v1/sessions/%s/%s?link=%s", u.Host, strings.TrimPrefix(u.Path, "/view/"), route, u.Fragment)
}

// Dial opens that socket, until ctx ends.
func Dial(ctx context.Context, link, route string) (*websocket.Conn, error) {
	socket, response, err := websocket.DefaultDialer.DialContext(ctx, SocketURL(link, route), nil)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { _ = socket.Close() })
	return socket, response.Body.Close()
}

// Pictures is a client of the screen socket.
type Pictures struct {
	*websocket.Conn
	Screen *image.RGBA
}

// Read waits for a frame. The server sends the next only after Drawn.
func (p *Pictures) Read() ([]byte, error) {
	for {
		if kind, frame, err := p.ReadMessage(); err != nil || kind == websocket.BinaryMessage {
			return frame, err
		}
	}
}

// Drawn acknowledges a frame.
func (p *Pictures) Drawn() error { return p.WriteMessage(websocket.TextMessage, nil) }

// Draw applies a frame to Screen.
func (p *Pictures) Draw(frame []byte) error {
	pair := func() image.Point {
		defer func() { frame = frame[4:] }()
		return image.Pt(int(binary.BigEndian.Uint16(frame)), int(binary.BigEndian.Uint16(frame[2:])))
	}
	if bounds := (image.Rectangle{Max: pair()}); p.Screen == nil || p.Screen.Rect != bounds {
		p.Screen = image.NewRGBA(bounds)
	}
	for len(frame) > 0 {
		at := pair()
		end := 4 + binary.BigEndian.Uint32(frame)
		patch, err := png.Decode(bytes.NewReader(frame[4:end]))
		if err != nil {
			return err
		}
		draw.Draw(p.Screen, patch.Bounds().Add(at), patch, image.Point{}, draw.Src)
		frame = frame[end:]
	}
	return nil
}

// Video receives a link's WebRTC video on loopback until ctx ends, and counts its frames without decoding them.
func Video(ctx context.Context, link string, frames *atomic.Int64) error {
	var settings webrtc.SettingEngine
	settings.SetIncludeLoopbackCandidate(true)
	settings.SetIPFilter(net.IP.IsLoopback)
	settings.SetICEMulticastDNSMode(ice.MulticastDNSModeDisabled)
	peer, err := webrtc.NewAPI(webrtc.WithSettingEngine(settings)).NewPeerConnection(webrtc.Configuration{})
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { _ = peer.Close() })
	peer.OnTrack(func(track *webrtc.TrackRemote, _ *webrtc.RTPReceiver) {
		for packet, _, err := track.ReadRTP(); err == nil; packet, _, err = track.ReadRTP() {
			if packet.Marker {
				frames.Add(1)
			}
		}
	})
	if _, err := peer.AddTransceiverFromKind(webrtc.RTPCodecTypeVideo, webrtc.RTPTransceiverInit{Direction: webrtc.RTPTransceiverDirectionRecvonly}); err != nil {
		return err
	}
	offer, err := peer.CreateOffer(nil)
	if err != nil {
		return err
	}
	socket, err := Dial(ctx, link, "video")
	if err != nil {
		return err
	}
	answer := webrtc.SessionDescription{Type: webrtc.SDPTypeAnswer}
	for _, step := range []func() error{
		func() error { return peer.SetLocalDescription(offer) },
		func() error { return socket.ReadJSON(new(any)) },
		func() error { return socket.WriteJSON(offer) },
		func() error { return socket.ReadJSON(&answer) },
		func() error { return peer.SetRemoteDescription(answer) },
	} {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

package web

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"syscall"

	"github.com/carrel-vm/carrel/capture/vp8"
	"github.com/carrel-vm/carrel/desktop"
	"github.com/carrel-vm/carrel/desktop/config"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/web/rtc"
)

// Listen opens the server's port. Without KVM it refuses any address but loopback, unless the settings allow it.
func Listen(ctx context.Context, settings config.Config, accel string) (net.Listener, error) {
	address, err := net.ResolveTCPAddr("tcp", settings.Listen)
	if err != nil {
		return nil, fmt.Errorf("listen on %q, which must be HOST:PORT: %w", settings.Listen, err)
	}
	if !address.IP.IsLoopback() && accel != proto.AccelKVM && !settings.AllowRemoteEmulated {
		return nil, fmt.Errorf("listen on %s: this host has no KVM, and software emulation is not a security boundary; "+
			"listen on loopback and use ssh -L, or set allow_remote_emulation: true", settings.Listen)
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address.String())
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, fmt.Errorf("%w; --listen picks another address", err)
	}
	return listener, err
}

// openVideo returns nil if there is to be no WebRTC, or cannot be. Viewers then get pictures.
func openVideo(ctx context.Context, listener net.Listener, svc *desktop.Service) *rtc.Server {
	settings := svc.Config.WebRTC
	if settings.Off || !vp8.Available {
		return nil
	}
	socket, err := new(net.ListenConfig).ListenPacket(ctx, "udp", cmp.Or(settings.Listen, listener.Addr().String()))
	var video *rtc.Server
	if err == nil {
		video, err = rtc.New(socket, settings.PublicAddress)
	}
	if err != nil {
		svc.Log.Warn("there is no WebRTC, and viewers will use the HTTP port", "error", err)
	}
	return video
}

// LocalURL is an address at which this machine reaches a listener.
func LocalURL(listener net.Listener) string {
	address := *listener.Addr().(*net.TCPAddr)
	if address.IP.IsUnspecified() {
		address.IP = net.IPv4(127, 0, 0, 1)
	}
	return "http://" + address.String()
}

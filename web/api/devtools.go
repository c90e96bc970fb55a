package api

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/gorilla/websocket"

	"github.com/carrel-vm/carrel/desktop"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/web/reply"
)

// maxDevToolsAnswer bounds what is read of the browser before the socket is open.
const maxDevToolsAnswer = 64 << 10

// devToolsVersion is the part of a browser's own /json/version that clients need.
type devToolsVersion struct {
	URL string `json:"webSocketDebuggerUrl"`
}

func (a *router) routeDevTools() {
	stream[none, none](a, route{
		pattern: "GET /sessions/{id}/devtools",
		name:    "open-devtools",
		summary: "Open the DevTools socket of the session's Chromium",
		status:  http.StatusSwitchingProtocols,
	}, openDevTools)

	handle(a, route{
		pattern: "GET /sessions/{id}/devtools/json/version",
		alias:   "GET /v1/sessions/{id}/devtools/json/version/{$}",
		name:    "find-devtools",
		summary: "Give that socket's address, for a DevTools client that starts from an HTTP one",
	}, func(r *request, _ none) (devToolsVersion, error) {
		if err := r.session.AwaitHandBack(r.ctx, r.humanWaitMS); err != nil {
			return devToolsVersion{}, err
		}
		if err := r.session.CheckDevTools(r.ctx); err != nil {
			return devToolsVersion{}, err
		}
		origin := "ws" + strings.TrimPrefix(reply.Origin(a.svc.Config.PublicURL, r.Request), "http")
		return devToolsVersion{origin + "/v1/sessions/" + r.session.Info().ID + "/devtools"}, nil
	})
}

// openDevTools joins the client to the browser byte for byte, since Chromium takes no message that is split into frames.
// The guest sees none of the client's headers but its key, and the client none of the guest's but the answer to that.
func openDevTools(r *request, _ none) error {
	if !websocket.IsWebSocketUpgrade(r.Request) {
		return cmp.Or[error](r.session.CheckDevTools(r.ctx),
			proto.Errorf(proto.Invalid, "this route is a websocket; give its address to Playwright or Puppeteer"))
	}
	if err := r.session.AwaitHandBack(r.ctx, r.humanWaitMS); err != nil {
		return err
	}
	answered := false
	err := r.session.DevTools(r.ctx, func(ctx context.Context, dial desktop.DialDevTools) error {
		path, err := findBrowserSocket(ctx, dial)
		if err != nil {
			return err
		}
		return dial(func(browser desktop.Conn) error {
			response, rest, err := askBrowser(ctx, browser, path, http.Header{
				"Connection":            {"Upgrade"},
				"Upgrade":               {"websocket"},
				"Sec-WebSocket-Version": {"13"},
				"Sec-WebSocket-Key":     {r.Header.Get("Sec-WebSocket-Key")},
			})
			if err != nil {
				return err
			}
			defer response.Body.Close()
			if response.StatusCode != http.StatusSwitchingProtocols {
				return proto.Errorf(proto.GuestFailed, "the browser answered %d in place of its socket", response.StatusCode)
			}
			answered = true
			return splice(ctx, r.w, response.Header.Get("Sec-WebSocket-Accept"), browser, rest)
		})
	})
	if answered {
		return nil
	}
	return err
}

// askBrowser sends a GET. rest is what has been read past the answer's headers.
func askBrowser(
	ctx context.Context, browser desktop.Conn, path string, header http.Header,
) (_ *http.Response, rest *bufio.Reader, _ error) {
	address := url.URL{Scheme: "http", Host: fmt.Sprint("localhost:", desktop.DevToolsPort), Path: path}
	request := (&http.Request{Method: http.MethodGet, URL: &address, Header: header}).WithContext(ctx)
	if err := request.Write(browser); err != nil {
		return nil, nil, err
	}
	rest = bufio.NewReader(io.LimitReader(browser, maxDevToolsAnswer))
	response, err := http.ReadResponse(rest, request)
	if err != nil {
		return nil, nil, proto.Errorf(proto.GuestFailed, "the browser's DevTools port did not answer in HTTP")
	}
	return response, rest, nil
}

// findBrowserSocket asks for the socket's path, which is new each time that the browser starts.
func findBrowserSocket(ctx context.Context, dial desktop.DialDevTools) (path string, err error) {
	err = dial(func(browser desktop.Conn) error {
		response, _, err := askBrowser(ctx, browser, "/json/version", http.Header{})
		if err != nil {
			return err
		}
		defer response.Body.Close()
		var version devToolsVersion
		_ = json.NewDecoder(response.Body).Decode(&version) // Then there is no address.
		address, err := url.Parse(version.URL)
		if err != nil || address.Path == "" {
			return proto.Errorf(proto.GuestFailed, "the browser did not say where its DevTools socket is")
		}
		path = address.Path
		return nil
	})
	return path, err
}

// splice accepts the client's socket, and copies both ways until either side or the context ends.
func splice(ctx context.Context, w http.ResponseWriter, accept string, browser desktop.Conn, early *bufio.Reader) error {
	client, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return fmt.Errorf("take over the client's connection: %w", err)
	}
	hangUp := func() { _, _ = client.Close(), browser.Close() } // There is no one left to tell.
	defer context.AfterFunc(ctx, hangUp)()
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		defer hangUp()
		_, _ = io.Copy(browser, buffered) // However it ends, so does the socket.
	}()
	head := "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n" +
		"Sec-WebSocket-Accept: " + accept + "\r\n\r\n"
	_, _ = io.Copy(client, io.MultiReader(strings.NewReader(head), io.LimitReader(early, int64(early.Buffered())), browser))
	hangUp()
	<-sent
	return nil
}

package main

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"sync/atomic"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/gorilla/websocket"

	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/tunnel"
	carrel "github.com/carrel-vm/carrel/sdk/go"
	"github.com/carrel-vm/carrel/test/rig"
	"github.com/carrel-vm/carrel/test/rig/viewers"
)

const vncRecipe = "name: bench-x11vnc\nbase: desktop\npackages: [x11vnc]\n"

// stopwatch resolves to the time from the next key press to the first frame of the page in which a pixel has changed.
const stopwatch = `window.timed = new Promise((done) => {
	const read = () => document.querySelector("canvas").getContext("2d").getImageData(20, 20, 1, 1).data[1], before = read();
	addEventListener("keydown", ({timeStamp}) => {
		const look = () => Math.abs(read() - before) > 100 ? done(performance.now() - timeStamp) : requestAnimationFrame(look);
		look();
	}, {capture: true, once: true});
}), 0`

// watcher is a page that shows the session.
type watcher struct{ tab context.Context }

func (w watcher) number(expression string) float64 {
	script := "(async () => Number((" + expression + ")))()"
	return must(chromedp.Run(w.tab, chromedp.Evaluate[float64](script, chromedp.EvalAwaitPromise)))
}

func (w watcher) open(url, ready string) {
	check(chromedp.Do(w.tab, chromedp.Navigate("about:blank"), chromedp.Navigate(url)))
	for w.number(`Boolean(document.querySelector("canvas`+ready+`"))`) == 0 {
		rest()
	}
	time.Sleep(5 * time.Second)
}

func (w watcher) keyToPixel() (times samples) {
	check(chromedp.Do(w.tab, chromedp.MouseClickXY(400, 400)))
	for i := range 25 {
		time.Sleep(time.Duration(300+i*7%50) * time.Millisecond)
		w.number(stopwatch)
		check(chromedp.Do(w.tab, chromedp.KeyEvent("a")))
		times = append(times, w.number("await timed"))
	}
	return times[4:]
}

// kibibytes is what the page receives during work, by websocket and WebRTC.
func (w watcher) kibibytes(work func()) samples {
	const total = `socketBytes + await statistic("transport", "bytesReceived")`
	before := w.number(total)
	work()
	return samples{(w.number(total) - before) / 1024}
}

// serveNoVNC also joins the page's websocket to x11vnc's port, as websockify would, but on the host, where that is
// cheap.
func serveNoVNC(s *carrel.Session) *httptest.Server {
	mux := viewers.NoVNC()
	mux.HandleFunc("/vnc", func(w http.ResponseWriter, r *http.Request) {
		page := tunnel.New(must(new(websocket.Upgrader).Upgrade(w, r, nil)))
		_ = tunnel.Join(page, must(s.Dial(ctx, 5900))) // It ends with the page.
	})
	return httptest.NewServer(mux)
}

func benchViewer() {
	server, stop := serve("")
	defer stop()
	progress := func(message string) { fmt.Fprintln(os.Stderr, message) }
	image := must(server.BuildImage(ctx, proto.BuildImage{Recipe: vncRecipe}, progress))
	s := must(server.Create(ctx, proto.CreateSession{Image: image.Name}))
	site := serveNoVNC(s)
	defer site.Close()
	tab, quit, err := viewers.Chromium(ctx)
	check(err)
	defer quit()
	w, link := watcher{tab}, must(s.Link(ctx, proto.CreateLink{})).URL

	// Each side is measured alone, so that neither pays for the other.
	type figures struct{ video, pictures, theirs samples }
	onEach := func(measure func() samples) (f figures) {
		w.open(link, "[data-transport=video]")
		f.video = measure()
		w.open(viewers.OverHTTP(link), "[data-transport=pictures]")
		f.pictures = measure()
		check(chromedp.Do(tab, chromedp.Navigate("about:blank")))
		const runX11vnc = "x11vnc -forever -shared -nopw -localhost -rfbport 5900 >/tmp/x11vnc 2>&1"
		x11vnc := must(s.Start(ctx, proto.Exec{Command: runX11vnc}))
		sh(s, "timeout 120 sh -c 'until grep -q PORT= /tmp/x11vnc; do sleep 1; done' && rm /tmp/x11vnc")
		w.open(site.URL+"#ws"+site.URL[4:]+"/vnc", "[width='1280']")
		f.theirs = measure()
		check(chromedp.Do(tab, chromedp.Navigate("about:blank")))
		// The next one needs its port.
		check(x11vnc.Signal(ctx, "KILL"))
		sh(s, "while pgrep -x x11vnc; do sleep 1; done")
		return f
	}
	report := func(measure string, f figures, videoTarget, picturesTarget float64) {
		compare(measure+", by WebRTC", f.video, "x11vnc and noVNC", f.theirs, videoTarget)
		compare("The same, by the HTTP port", f.pictures, "the same", f.theirs, picturesTarget)
	}

	probe := must(rig.StartProbe(ctx, s))
	must(probe.Do(ctx, "echo"))
	// The cores' speed drifts, so the sides take turns.
	var keys figures
	for range 3 {
		round := onEach(w.keyToPixel)
		keys.video = append(keys.video, round.video...)
		keys.pictures = append(keys.pictures, round.pictures...)
		keys.theirs = append(keys.theirs, round.theirs...)
	}
	report("Key press to visible pixel", keys, 1.3, 2)
	check(probe.Signal(ctx, "KILL"))

	pager := carrel.Launch("xfce4-terminal", "--maximize", "-x", "less", "/usr/share/common-licenses/GPL-3")
	must(s.Act(ctx, pager, proto.Action{Type: "settle", QuietMS: 2500, TimeoutMS: 60_000}))
	scroll := func() {
		for _, key := range []string{"Down", "Up"} {
			for range 40 {
				pace := time.After(150 * time.Millisecond)
				must(s.Act(ctx, carrel.Key(key)))
				<-pace
			}
		}
		time.Sleep(2 * time.Second)
	}
	both := onEach(func() samples {
		return append(w.kibibytes(scroll), w.kibibytes(func() { time.Sleep(10 * time.Second) })...)
	})
	report("Scrolling 80 lines of text: KiB", figures{both.video[:1], both.pictures[:1], both.theirs[:1]}, 1, 1)
	bound("A still screen for 10 s: KiB, by WebRTC", both.video[1:], 0)
	bound("The same, by the HTTP port", both.pictures[1:], 0)
	benchCrowd(server, link, scroll)
}

// benchCrowd has viewers that do not decode, since ten browsers would leave the guest no CPU.
func benchCrowd(server *rig.Server, link string, scroll func()) {
	cost := func(count int, join func(context.Context)) samples {
		watching, leave := context.WithCancel(ctx)
		defer leave()
		for range count {
			join(watching)
		}
		time.Sleep(3 * time.Second)
		before := cpuTime(server.PID())
		scroll()
		return samples{float64((cpuTime(server.PID()) - before).Milliseconds())}
	}
	for _, way := range []struct {
		name string
		join func(context.Context)
	}{
		{"WebRTC", func(ctx context.Context) { check(viewers.Video(ctx, link, new(atomic.Int64))) }},
		{"the HTTP port", func(ctx context.Context) {
			p := viewers.Pictures{Conn: must(viewers.Dial(ctx, link, "screen"))}
			go func() {
				for _, err := p.Read(); err == nil && p.Drawn() == nil; _, err = p.Read() {
					continue
				}
			}()
		}},
	} {
		one, ten := cost(1, way.join), cost(10, way.join)
		bound("The server's CPU time for ten viewers ÷ for one, by "+way.name, samples{ten[0] / one[0]}, 1.5)
		bound("That for one", one, 0)
	}
}

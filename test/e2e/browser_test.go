//go:build vm

package e2e

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/proto"
	carrel "github.com/carrel-vm/carrel/sdk/go"
)

// The page is one text area. F2 reports its text, and each press, release and click since the last report.
const pageServer = `
import http.server
PAGE = b"""<meta charset=utf-8><title>page</title><body style=margin:0>
<textarea autofocus spellcheck=false style="width:100vw;height:100vh"></textarea><script>
const field = document.querySelector("textarea"); let clicks = "", reports = 0;
for (const kind of ["mousedown", "mouseup", "click"]) addEventListener(kind, (e) => clicks += kind + e.detail + "@" + e.clientX + " ", true);
field.onkeydown = (e) => { if (e.key == "F2") {
  fetch("/" + reports++, {method: "POST", body: field.value + "|" + clicks}); field.value = clicks = ""; } };
onload = () => document.title = "loaded";
</script>"""
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200); self.send_header("Content-Type", "text/html"); self.end_headers(); self.wfile.write(PAGE)
    def do_POST(self):
        with open("/tmp/report" + self.path[1:], "wb") as report:
            report.write(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(204); self.end_headers()
server = http.server.ThreadingHTTPServer(("127.0.0.1", 8000), Handler)
open("/tmp/serving", "w").write("yes")
server.serve_forever()
`

func clicksAt(x, count int) (report string) {
	for n := range count {
		report += fmt.Sprintf("mousedown%[1]d@%[2]d mouseup%[1]d@%[2]d click%[1]d@%[2]d ", n+1, x)
	}
	return report
}

// It is not parallel: it is the longest test, and under emulation Firefox needs a core for a minute to show a page.
func TestFirefoxIsOpenGetsExactInputAndTrustsTheGateway(t *testing.T) {
	o := newOutside(t, binary)
	b := create(t, o.Server, proto.CreateSession{Image: "browser"})
	ctx, cancel := context.WithTimeout(t.Context(), time.Duration(rounds(6, 30))*timeLimit)
	defer cancel()
	b.ctx = ctx
	windows := b.windows()
	require.Len(t, windows, 1, "Firefox is open, with no dialog")
	require.Equal(t, "Mozilla Firefox", windows[0].Title)
	must(b.Start(b.ctx, proto.Exec{Argv: []string{"python3", "-c", pageServer}}))(t)
	b.awaitFile("/tmp/serving", "yes")
	require.Equal(t, windows[0].ID, b.act(proto.Action{Type: "launch", Open: "http://localhost:8000/"}).Window.ID)
	eventually(t, true, func() bool { return b.hasWindow("loaded") })
	b.act(proto.Action{Type: "settle", QuietMS: 2000, TimeoutMS: 60_000})
	reports := 0
	reported := func(b *box, want string, actions ...proto.Action) {
		b.t.Helper()
		b.act(append(actions, carrel.Key("F2"))...)
		reports++
		b.awaitFile(fmt.Sprint("/tmp/report", reports-1), want)
	}
	b.run("other scripts", func(_ *testing.T, b *box) {
		reported(b, mixedScripts+"|"+clicksAt(600, 1), carrel.Click(600, 600), carrel.Type(mixedScripts))
	})
	b.run("double and triple clicks, under a rain of screenshots", func(_ *testing.T, b *box) {
		ctx, stop := context.WithCancel(b.ctx)
		var photographer sync.WaitGroup
		defer photographer.Wait()
		defer stop()
		photographer.Go(func() {
			for ctx.Err() == nil {
				_, _ = b.Screenshot(ctx, proto.Shot{})
			}
		})
		double, triple := carrel.Click(300, 400), carrel.Click(500, 500)
		double.Count, triple.Count = new(2), new(3)
		for range rounds(5, 50) {
			b.act(double, triple)
		}
		reported(b, "|"+strings.Repeat(clicksAt(300, 2)+clicksAt(500, 3), rounds(5, 50)))
	})
	b.run("more characters than there are keycodes, with the CPU busy", func(t *testing.T, b *box) {
		keymap := func() string {
			return b.sh("xkbcomp $DISPLAY - | sed -n '/^xkb_symbols/,/^xkb_geometry/p' | tr -d ' \n' | sed 's/key</\\n/g'")
		}
		before := keymap()
		b.act(proto.Action{Type: "clipboard_set", Text: new("untouched")})
		busy := must(b.Start(b.ctx, proto.Exec{Command: "while :; do :; done"}))(t)
		for i := range rounds(1, 20) {
			text := distinctCJK(500*i, 500)
			reported(b, text+"|", carrel.Type(text))
		}
		require.NoError(t, busy.Signal(b.ctx, "KILL"))
		require.Equal(t, before, keymap())
		require.Equal(t, "untouched", *b.act(proto.Action{Type: "clipboard_get"}).Text)
	})
	require.Empty(t, must(b.Denied(b.ctx))(t), "in all that time, Firefox has asked for nothing")
	b.run("it trusts the gateway, although it was open before there were any rules", o.checkFirefoxTrustsTheGateway)
}

func (o *outside) checkFirefoxTrustsTheGateway(t *testing.T, b *box) {
	o.secure.Mux.HandleFunc("/page", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/html")
		fmt.Fprint(w, `<title>page</title><input type="password" oninput="document.title = this.value"><script>
			const got = (url) => fetch(url, {mode: "no-cors"}).then(() => "loaded", () => "failed");
			Promise.all([got("https://whole.test"), got("https://expired.test")]).then((all) => document.title = "fetched " + all)</script>`)
	})
	b.allow(`"a.test", "passthrough:whole.test", "passthrough:expired.test"`)
	visit := func(url string) { b.act(carrel.Key("ctrl+l"), carrel.Settle(), carrel.Type(url+"\n")) }
	visit("https://a.test/page")
	eventually(t, "fetched loaded,failed — Mozilla Firefox", func() string { return b.windows()[0].Title })
	require.Subset(t, b.decisions(), []string{"ok http a.test:443", "ok tls whole.test:443"})

	for name, host := range map[string]string{"here": "a.test", "there": "b.test"} {
		use := proto.SecretUse{Kind: proto.SecretText, Hosts: []string{host}}
		must(o.SetSecret(b.ctx, name, proto.SetSecret{Value: "for " + host, SecretUse: use}))(t)
		require.NoError(t, b.GiveSecret(b.ctx, proto.SecretGrant{Name: name}))
	}
	b.act(carrel.Key("ctrl+l"))
	refused(t, errOf(b.Act(b.ctx, carrel.TypeSecret("here"))), proto.Denied, "no field of a web page")
	b.act(carrel.Key("Escape"), carrel.Settle())
	b.act(carrel.ClickOn(b.act(carrel.WaitElement("password text", "")).Nodes[0].Ref))
	refused(t, errOf(b.Act(b.ctx, carrel.TypeSecret("there"))), proto.Denied, `is in one of "https://a.test"`)
	b.act(carrel.TypeSecret("here"))
	eventually(t, "for a.test — Mozilla Firefox", func() string { return b.windows()[0].Title })

	b.allow(`{"host": "expired.test", "methods": ["GET"]}`)
	visit("https://expired.test/")
	eventually(t, true, func() bool {
		return len(filter(must(b.Journal(b.ctx))(t), func(e proto.Entry) bool {
			return strings.Contains(fmt.Sprint(e.Args["reason"]), "certificate has expired")
		})) > 0
	})
}

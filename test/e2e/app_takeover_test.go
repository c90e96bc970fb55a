//go:build vm

package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/proto"
	carrel "github.com/carrel-vm/carrel/sdk/go"
	"github.com/carrel-vm/carrel/test/rig"
	"github.com/carrel-vm/carrel/test/rig/probed"
	"github.com/carrel-vm/carrel/test/rig/viewers"
)

const (
	pageState = `document.querySelector("#status").textContent`
	toasts    = `[...document.querySelectorAll(".toast")].map((toast) => toast.textContent)`
)

func (p page) takeOver() {
	p.t.Helper()
	p.press("Take over")
	p.says("#banner", "You have control")
	p.shows("document.activeElement.id", "keys")
}

func (b *box) control() proto.Control { return must(b.Control(b.ctx, 0))(b.t) }

// typedUntil is what a probe gets up to a character.
func typedUntil(t *testing.T, probe *rig.Probe, last rune) []probed.Event {
	return must(probe.Until(func(e probed.Event) bool { return e.Type == "key_up" && rune(e.Keysym) == last }))(t)
}

func TestSlowInputOverABadLinkIsDeliveredOrVisiblyRefused(t *testing.T) {
	t.Parallel()
	b := desktop(t)
	b.act(carrel.Launch("mousepad", "note.txt"))
	link, p := newSlowLink(t, shared, 200*time.Millisecond), openChromium(b)
	p.open(link.through(viewers.OverHTTP(b.link(proto.CreateLink{}).URL)))

	p.takeOver()
	x, y := p.locate(ready("Hand back"))
	written := strings.Repeat("The hand-back waits. ", 8)
	p.do(chromedp.KeyEvent(written))
	p.chord("s")
	p.do(chromedp.MouseClickXY(x, y))
	eventually(t, "", func() string { return b.control().Person })
	b.awaitFile("note.txt", written)

	probe := b.probe()
	p.do(chromedp.Focus("#keys"))
	resume := link.stall()
	p.shows(pageState, "Stalled")
	p.do(chromedp.KeyEvent("late."))
	resume()
	require.Equal(t, "late.", probed.Text(typedUntil(t, probe, '.')))
	p.shows(pageState, "Live")

	p.takeOver()
	resume = link.stall()
	defer resume()
	p.do(chromedp.KeyEvent("x"))
	p.press("Hand back")
	link.cut()
	p.says(".toasts", "may not have arrived")
	p.says(".toasts", "That was not done")
	p.shows(pageState, "Reconnecting")
	p.do(chromedp.Focus("#keys"), chromedp.KeyEvent("never sent"))
	p.shows(toasts+`.filter((text) => text.includes("not being sent")).length`, "1")
	p.inspect("reconnecting")
	resume()
	p.says("#banner", "You have control")
	p.do(chromedp.KeyEvent("again."))
	require.Regexp(t, `^x?again\.$`, probed.Text(typedUntil(t, probe, '.')))
}

func TestASnapshotsDialogOpensAtOnceAndItsSnapshotComesAfterEarlierKeys(t *testing.T) {
	t.Parallel()
	server := ownServer(t, "")
	b := create(t, server, proto.CreateSession{})
	link, p := newSlowLink(t, server, 0), openChromium(b)
	p.open(link.through(server.URL))
	p.says("form", "Sign in")
	p.do(chromedp.KeyEvent(server.Token + "\r"))
	p.press(b.ID)
	p.shows(pageState, "Live")
	p.locate(ready("Snapshot"))

	resume := link.stall()
	defer resume()
	p.do(chromedp.Focus("#keys"), chromedp.KeyEvent("ab"))
	p.press("Snapshot")
	p.do(chromedp.KeyEvent("after the keys\r"))
	resume()
	p.says(".toasts", "Snapshot taken")
	require.Equal(t, "after the keys", must(server.Snapshots(b.ctx, b.ID))(t)[0].Name)
	var done []string
	for _, entry := range must(b.Journal(b.ctx))(t) {
		if entry.Op == "type" || entry.Op == "snapshot" {
			done = append(done, entry.Op)
		}
	}
	require.Equal(t, []string{"type", "type", "snapshot"}, done)
}

func TestOnlyADeliberateHandBackTellsTheAgentThatHelpIsDone(t *testing.T) {
	t.Parallel()
	b := desktop(t)
	asked := make(chan proto.Control, 1)
	go func() {
		control, _ := b.AskForHelp(b.ctx, proto.AskForHelp{Reason: "Please sign in", WaitMS: 600_000})
		asked <- control
	}()
	link := b.link(proto.CreateLink{})
	p, other := openChromium(b), openChromium(b)
	p.open(viewers.OverHTTP(link.URL))
	p.says("#banner", "Please sign in")
	p.pressTwice("Take over", func() { p.says("#banner", "You have control") })

	// A second person with the same link can watch, and cannot type.
	other.open(viewers.OverHTTP(link.URL))
	other.says("#banner", "Someone else with this link, in Chrome on Linux, has control")
	other.shows(`document.querySelector("#takeover").disabled`, "true")
	other.do(chromedp.Focus("#keys"), chromedp.KeyEvent("a flood of keys"))
	other.shows(toasts, "Someone else has control of this session.")
	other.inspect("another-has-control")
	p.open(viewers.OverHTTP(link.URL))
	p.says("#banner", "You have control")

	require.NoError(t, b.Revoke(b.ctx, link.ID))
	p.says("#notice", "Ask whoever sent it for a new one")
	p.shows(`document.querySelector("#banner").hidden`, "true")
	p.inspect("link-ended")
	eventually(t, "", func() string { return b.control().Person })
	require.Equal(t, proto.Control{Help: new("Please sign in")}, b.control())
	require.Empty(t, asked)

	p.open(viewers.OverHTTP(b.link(proto.CreateLink{}).URL))
	p.press("Full screen")
	p.shows("Boolean(document.fullscreenElement)", "true")
	const isOnTop = `((r) => document.elementFromPoint(r.x + 5, r.y + 5).id)(document.querySelector("#banner").getBoundingClientRect())`
	p.shows(isOnTop, "banner")
	p.takeOver()
	p.press("Hand back")
	require.Equal(t, proto.Control{}, <-asked)
	require.NotContains(t, must(p.value(toasts))(t), "no longer have control")
}

func TestKeysGoToTheDesktopOnceThePageSaysThatThePersonHasControl(t *testing.T) {
	t.Parallel()
	b := desktop(t)
	probe, p := b.probe(), openChromium(b)
	p.open(viewers.OverHTTP(b.link(proto.CreateLink{}).URL))
	p.shows(pageState, "Live")
	// The takeover's own answer never comes, so the page has only the news of it.
	must(p.value(`void (fetch = ((send) => (address, init) => send(address, init).then(
		(answer) => String(address).includes("/takeover") ? new Promise(() => {}) : answer))(fetch.bind(window)))`))(t)
	p.press("Take over")
	p.says("#banner", "You have control")
	p.do(chromedp.KeyEvent("a z"))
	require.Len(t, probed.Only("key", typedUntil(t, probe, 'z')), 3)
	require.NotEmpty(t, b.control().Person, "the space has not pressed Hand back")
}

func TestShortcutsArriveFromAnyLayout(t *testing.T) {
	t.Parallel()
	b := desktop(t)
	probe, p := b.probe(), openChromium(b)
	p.open(viewers.OverHTTP(b.link(proto.CreateLink{}).URL))
	p.takeOver()
	// Russian, Greek and Hebrew go by the key's place. Dvorak has Latin letters, and goes by those.
	p.chord("с KeyC", "σ KeyS", "х BracketLeft", "ש KeyA", "j KeyC")
	var got []rune
	for _, event := range probed.Only("key", typedUntil(t, probe, 'j')) {
		if event.State&controlMask != 0 {
			got = append(got, rune(event.Keysym))
		}
	}
	require.Equal(t, "cs[aj", string(got))
}

func TestTheAppWorksFromTheKeyboardAlone(t *testing.T) {
	t.Parallel()
	server := ownServer(t, "")
	b := create(t, server, proto.CreateSession{Name: "invoices"})
	probe, p := b.probe(), openChromium(b)
	p.open(server.URL)
	p.says("form", "Sign in")
	p.do(chromedp.KeyEvent(server.Token + "\r"))
	p.enter("invoices")
	p.enter("Take over")
	p.shows("document.activeElement.id", "keys")
	p.do(chromedp.KeyEvent("a\tb."))
	require.Equal(t, "a\tb.", probed.Text(typedUntil(t, probe, '.')))

	p.tabTo("Journal")
	p.do(chromedp.KeyEvent(kb.ArrowRight))
	p.says("#network", "The network is closed")
	p.enter("Snapshot")
	p.says("dialog", "Take a snapshot")
	p.do(chromedp.KeyEvent("by keyboard\r"))
	p.says(".toasts", "Snapshot taken")
	p.enter("Hand back")
	p.shows("document.activeElement.textContent", "Take over")
	require.Equal(t, "by keyboard", must(server.Snapshots(b.ctx, b.ID))(t)[0].Name)
}

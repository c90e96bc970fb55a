//go:build vm

package e2e

import (
	"os"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/test/rig"
)

// violations is what axe finds wrong with the page, once its colours have stopped changing.
const violations = `(await Promise.allSettled(document.getAnimations().map((a) => a.finished)), await axe.run({preload: false}))` +
	`.violations.flatMap((v) => v.nodes.map((n) => [v.id, n.html, n.failureSummary].join(" ")))`

// inspect checks that nothing has gone wrong in the page, that it fits a phone, and that it passes axe in both themes.
func (p page) inspect(name string) {
	p.t.Helper()
	if must(p.value("typeof axe"))(p.t) == "undefined" {
		axe := must(os.ReadFile(rig.Path("web", "ui", "node_modules", "axe-core", "axe.min.js")))(p.t)
		p.command("Runtime.evaluate", jsonObject{"expression": string(axe)})
	}
	for _, look := range []struct {
		name, scheme  string
		width, height int64
	}{{"phone", "dark", 390, 800}, {"dark", "dark", 1440, 800}, {"light", "light", 1440, 800}} {
		// With motion, a button fades to its new theme, and axe may catch it half way.
		p.prefer(look.scheme, "reduce")
		p.do(chromedp.EmulateViewport(look.width, look.height))
		p.shows("[document.documentElement.scrollWidth <= innerWidth, ...faults]", "true")
		p.keepPicture(name + "-" + look.name)
		require.Empty(p.t, must(p.value(violations))(p.t), "%s, %s", name, look.name)
	}
	p.prefer("light", "no-preference")
}

// prefer sets the colour scheme and the motion that the browser tells the page its user wants.
func (p page) prefer(scheme, motion string) {
	p.t.Helper()
	must(chromedp.Call(p.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
		Features: []*emulation.MediaFeature{
			{Name: "prefers-color-scheme", Value: scheme},
			{Name: "prefers-reduced-motion", Value: motion},
		},
	}))(p.t)
}

// keepPicture keeps one of the page for a person to look at, if CARREL_PICTURES is set.
func (p page) keepPicture(name string) {
	if os.Getenv("CARREL_PICTURES") != "" {
		must(p.value("await new Promise((done) => setTimeout(done, 300))"))(p.t)
		keep(p.t, name+".png", must(chromedp.Run(p.ctx, chromedp.CaptureScreenshot()))(p.t))
	}
}

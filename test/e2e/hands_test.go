//go:build vm

package e2e

import (
	"fmt"
	"strings"

	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/require"
)

// ready is the page's first button or link with a label that would take a click. One that has just that label shuts
// out those with longer ones even while it takes no clicks: the tab Snapshots never stands in for the button Snapshot.
func ready(label string) string {
	return fmt.Sprintf(`((label) => {
		const shown = [...(document.querySelector("dialog") ?? document).querySelectorAll("button, a")]
			.filter((e) => e.checkVisibility() && e.textContent.includes(label));
		const exact = shown.filter((e) => e.textContent == label);
		return (exact.length > 0 ? exact : shown).find((e) => !e.disabled && !e.closest("[data-unsettled]"));
	})(%q)`, label)
}

// locate waits for an element, and gives its centre.
func (p page) locate(element string) (x, y float64) {
	p.t.Helper()
	const centre = `((e) => { e.scrollIntoView({block: "nearest"}); const r = e.getBoundingClientRect(); ` +
		`return [r.x + r.width / 2, r.y + r.height / 2] })(%s)`
	var at [2]float64
	eventually(p.t, element, func() string {
		var err error
		if at, err = chromedp.Run(p.ctx, chromedp.Evaluate[[2]float64](fmt.Sprintf(centre, element))); err != nil {
			return err.Error()
		}
		return element
	})
	return at[0], at[1]
}

// aim makes the page swallow the next click unless it lands on an element, and sets "landed" to whether it did and
// the page took it.
const aim = `((wanted, done = new AbortController()) => {
	window.aiming?.abort();
	Object.assign(window, {aiming: done, landed: false});
	for (const type of ["pointerdown", "mousedown", "pointerup", "mouseup", "click"]) addEventListener(type, (event) => {
		if (!event.isTrusted) return;
		if (!wanted.contains(event.target)) event.preventDefault(), event.stopImmediatePropagation();
		if (type == "click") landed = !event.defaultPrevented, done.abort();
	}, {capture: true, signal: done.signal});
	return wanted;
})(%s)`

// press clicks the button or link with a label, with the mouse. If that moves away or is replaced just before the
// click, press aims again, as a person does.
func (p page) press(label string) {
	p.t.Helper()
	eventually(p.t, "pressed "+label, func() string {
		p.do(chromedp.MouseClickXY(p.locate(fmt.Sprintf(aim, ready(label)))))
		// After a click on a link, this is another page or none.
		if landed, _ := p.value("window.landed"); landed == "false" {
			return "missed " + label
		}
		return "pressed " + label
	})
}

// pressTwice is a double click whose second half comes once the page has changed, and has had time to settle.
func (p page) pressTwice(label string, awaitChange func()) {
	p.t.Helper()
	x, y := p.locate(ready(label))
	p.do(chromedp.MouseClickXY(x, y))
	awaitChange()
	p.awaitSettled()
	p.do(chromedp.MouseClickXY(x, y, chromedp.ClickCount(2)))
}

func (p page) awaitSettled() { p.shows(`document.querySelector("[data-unsettled]")`, "null") }

// choose picks an option of the menu that has it.
func (p page) choose(option string) {
	p.t.Helper()
	p.shows(fmt.Sprintf(`((o) => (o.selected = true) && o.parentNode.dispatchEvent(new Event("change")))(`+
		`[...document.querySelectorAll("option")].find((o) => o.text == %q))`, option), "true")
}

func (p page) insert(text string) {
	must(chromedp.Call(p.ctx, input.InsertText, input.InsertTextParams{Text: text}))(p.t)
}

// chord presses keys with Control held. A key may be followed by its place, as in "с KeyC".
func (p page) chord(keys ...string) {
	send := func(kind input.DispatchKeyEventType, key, code string, commands ...string) {
		event := input.DispatchKeyEventParams{Type: kind, Key: key, Code: code, Modifiers: 2, Commands: commands}
		must(chromedp.Call(p.ctx, input.DispatchKeyEvent, event))(p.t)
	}
	send(input.DispatchKeyEventTypeRawKeyDown, "Control", "ControlLeft")
	for _, key := range keys {
		key, code, _ := strings.Cut(key, " ")
		if key == "v" {
			send(input.DispatchKeyEventTypeRawKeyDown, key, code, "paste")
		} else {
			send(input.DispatchKeyEventTypeRawKeyDown, key, code)
		}
		send(input.DispatchKeyEventTypeKeyUp, key, code)
	}
	send(input.DispatchKeyEventTypeKeyUp, "Control", "ControlLeft")
}

// tabTo presses Tab until something with a label has the focus.
func (p page) tabTo(label string) {
	p.t.Helper()
	for range 40 {
		if strings.Contains(must(p.value("document.activeElement.closest('body > *')?.checkVisibility() && "+
			"(document.activeElement.ariaLabel ?? document.activeElement.textContent)"))(p.t), label) {
			return
		}
		// The desktop takes Tab for itself.
		if must(p.value("document.activeElement.id"))(p.t) == "keys" {
			p.do(chromedp.KeyEvent(kb.Escape, chromedp.KeyModifiers(chromedp.ModifierShift)))
		}
		p.do(chromedp.KeyEvent("\t"))
	}
	require.Fail(p.t, "Tab does not reach it", label)
}

// enter presses what has a label, with the keyboard alone.
func (p page) enter(label string) {
	p.t.Helper()
	p.locate(ready(label))
	p.tabTo(label)
	p.awaitSettled()
	p.do(chromedp.KeyEvent("\r"))
}

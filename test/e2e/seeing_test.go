//go:build vm

package e2e

import (
	"encoding/json"
	"fmt"
	"image"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/proto"
	carrel "github.com/carrel-vm/carrel/sdk/go"
)

// settle gives a slow program all the time that it needs.
func (b *box) settle(after ...proto.Action) {
	b.t.Helper()
	result := b.act(append(after, unhurried(carrel.Look()))...)
	require.True(b.t, *result.Settled, result.Busy)
}

func rectOf(w proto.Window) image.Rectangle { return image.Rect(w.X, w.Y, w.X+w.Width, w.Y+w.Height) }

// checkFit fails for each window whose content is not on the screen and below the panel.
func (b *box) checkFit(width, height int) {
	b.t.Helper()
	const panel = 32
	for _, w := range b.windows() {
		box := rectOf(w)
		assert.True(b.t, box.In(image.Rect(0, panel, width, height)), "%q is at %v, on a screen of %dx%d", w.Title, box,
			width, height)
	}
}

func TestSettledMeansThatTheFocusedProgramHasDrawn(t *testing.T) {
	t.Parallel()
	b := desktop(t)
	hurried := func(a proto.Action) proto.Action { a.TimeoutMS = 1500; return a }
	for name, c := range map[string]struct{ pings, command, busy string }{
		"a program that sleeps over a key": {"-pings=true", "slow 9000", "has not read"},
		"one that works in the background": {"-pings=true", "toil 9000", "still working"},
		"one that answers no pings":        {"-pings=false", "toil 9000", "still working"},
	} {
		b.run(name, func(t *testing.T, b *box) {
			probe := b.probe(c.pings)
			defer func() { require.NoError(t, probe.Signal(b.ctx, "KILL")) }()
			must(probe.Do(b.ctx, "fill 00ff00"))(t)
			must(probe.Do(b.ctx, c.command))(t)
			for _, result := range must(b.Act(b.ctx, carrel.Key("a"), hurried(carrel.Settle()), hurried(carrel.Look())))(t)[1:] {
				require.False(t, *result.Settled)
				require.Contains(t, result.Busy, c.busy)
			}
			seen := b.act(unhurried(carrel.Look()))
			require.Equal(t, []any{true, "", "ffffff"}, []any{*seen.Settled, seen.Busy, colourAt(decode(t, seen.Image), 5, 5)})
		})
	}
	b.run("a window that is not painted yet", func(t *testing.T, b *box) {
		b.act(carrel.Launch("/tmp/probe", "-blank", "10s"))
		defer b.sh("pkill -x probe")
		require.Contains(t, b.act(hurried(carrel.Look())).Busy, "not been painted")
		require.Equal(t, "808080", colourAt(decode(t, b.act(unhurried(carrel.Look())).Image), 1279, 0))
	})
	b.run("a program that takes the place of one that has ended", func(t *testing.T, b *box) {
		// The second window gets the first one's id.
		b.probe()
		defer b.sh("pkill -x probe")
		b.act(carrel.Launch("sh", "-c", "pkill -x probe; while pgrep -x probe; do :; done; exec /tmp/probe"))
		require.Len(t, b.windows(), 1)
	})
	b.run("a launcher script that has not started its program yet", func(t *testing.T, b *box) {
		b.sh(`echo '#!/bin/sh' >/tmp/soffice; echo 'touch /tmp/began; while /bin/true; do :; done' >>/tmp/soffice; chmod +x /tmp/soffice`)
		script := must(b.Start(b.ctx, proto.Exec{Argv: []string{"/tmp/soffice"}}))(t)
		defer func() { require.NoError(t, script.Signal(b.ctx, "KILL")) }()
		b.sh("until test -e /tmp/began; do sleep 0.1; done")
		require.Contains(t, b.act(hurried(carrel.Look())).Busy, "still starting")
	})
	b.run("a job that has no window holds nothing up", func(t *testing.T, b *box) {
		job := must(b.Start(b.ctx, proto.Exec{Command: "while :; do :; done"}))(t)
		b.settle()
		require.NoError(t, job.Signal(b.ctx, "KILL"))
	})
	b.run("every door says that a program is busy", func(t *testing.T, b *box) {
		probe := b.probe()
		defer func() { require.NoError(t, probe.Signal(b.ctx, "KILL")) }()
		require.NoError(t, probe.Signal(b.ctx, "STOP"))
		turn := func(dialect, call string) func(*box) string {
			return func(b *box) string {
				batch := proto.ModelBatch{Model: proto.Model{Dialect: dialect}, Actions: []json.RawMessage{[]byte(call)}}
				answer := must(b.ActFor(b.ctx, batch))(b.t)
				require.NotEmpty(b.t, answer.Outcomes[0].Busy)
				return fmt.Sprintf("%s%s", answer.Results, answer.Notes)
			}
		}
		for door, ask := range map[string]func(*box) string{
			"anthropic": turn("anthropic", `{"type": "tool_use", "id": "1", "name": "computer", "input": {"action": "screenshot"}}`),
			"openai":    turn("openai", `{"type": "computer_call", "call_id": "1", "action": {"type": "screenshot"}}`),
			"mcp":       func(b *box) string { return b.callTool("computer", `"action": "screenshot"`) },
			"cli":       func(b *box) string { return shell(b.t, shared, b.t.TempDir(), "carrel shot --settle -o a.png "+b.ID) },
			"http": func(b *box) string {
				_, header, _ := raw(b.t, shared, "GET", "/v1/sessions/"+b.ID+"/screenshot?settle=true", "")
				return header.Get("Carrel-Unsettled")
			},
		} {
			require.True(t, strings.Contains(ask(b), "has not read all of its input"), door)
		}
	})
	b.run("the title after a save", func(t *testing.T, b *box) {
		b.act(carrel.Launch("mousepad", "note.txt"))
		results := must(b.Act(
			b.ctx,
			carrel.Type("Hello, 世界"),
			carrel.Key("ctrl+s"),
			unhurried(carrel.Settle()),
			proto.Action{Type: "windows"},
		))(t)
		require.True(t, *results[2].Settled)
		require.Regexp(t, `^[^*].*note\.txt`, results[3].Windows[0].Title)
		require.Equal(t, "Hello, 世界", b.read("note.txt"))
	})
	b.run("a reading that runs out of time says so", func(t *testing.T, b *box) {
		require.True(t, b.act(proto.Action{Type: "tree", TimeoutMS: 1}).TimedOut)
		require.Contains(t, b.callTool("read_screen", `"timeout_ms": 1`), "time ran out")
		require.Contains(t, shell(t, shared, t.TempDir(), "carrel tree --timeout-ms 1 "+b.ID), "time ran out")
		require.Regexp(t, `(?s)Hello, 世界`, b.callTool("read_screen", `"timeout_ms": 200000`))
	})
}

func TestWindowsFitTheScreenAndSayWhatBlocksThem(t *testing.T) {
	t.Parallel()
	b := create(t, shared, proto.CreateSession{Width: new(1366), Height: new(768), Env: given})
	editor := b.act(carrel.Launch("mousepad")).Window.ID
	fileMenu := b.find(editor, "menu", "File")
	dialog := b.act(carrel.Type("a"), carrel.Key("ctrl+s"), unhurried(carrel.WaitWindow("Save As"))).Window.ID
	b.settle()
	b.checkFit(1366, 768)

	b.run("a modal window comes first, and blocks its parent", func(t *testing.T, b *box) {
		b.sh("xdotool windowmove %d 500 300", dialog)
		b.settle()
		nodes := slices.DeleteFunc(b.act(unhurried(carrel.Tree())).Nodes, func(n proto.Node) bool {
			return n.Window != editor && n.Window != dialog
		})
		require.Equal(t, dialog, nodes[0].Window)
		for _, node := range nodes {
			require.Equal(t, node.Window == editor, node.Has(proto.StateCovered), "%s %q", node.Role, node.Name)
		}
		refused(t, errOf(b.Act(b.ctx, carrel.ClickOn(fileMenu.Ref))), proto.Conflict, "Save As")
		require.Greater(t, b.windows()[0].X+b.windows()[0].Width, 1366, "a window that was moved stays where it is")
	})
	b.run("after a resize", func(_ *testing.T, b *box) {
		b.settle(proto.Action{Type: "resize", Width: 1024, Height: 768})
		b.checkFit(1024, 768)
		dismissed := unhurried(proto.Action{Type: "wait_window", Title: "Save As", Gone: true})
		b.act(carrel.ClickOn(b.find(dialog, "button", "Cancel").Ref), dismissed)
	})
	b.run("a program that asks for more", func(_ *testing.T, b *box) {
		b.settle(carrel.Launch("xev", "-geometry", "3000x2000+700+600"))
		b.checkFit(1024, 768)
	})
	b.run("a terminal from the panel has the session's variables", func(_ *testing.T, b *box) {
		b.settle(carrel.Click(149, 16), unhurried(proto.Action{Type: "wait_window", Class: "terminal"}))
		b.act(carrel.Type("echo $GIVEN >given\n"))
		b.awaitFile("given", "it's given\n")
	})
	b.run("every script in wide use has a font", func(t *testing.T, b *box) {
		covered := strings.Fields(b.sh(`fc-list : lang | tr '|=' '\n\n' | sort -u`))
		scripts := strings.Fields("am ar bn bo chr dv el fa gu he hi hy ja ka km kn ko lo ml mn-cn my ne or pa ru si ta te th ti-et ur vi zh-cn zh-tw")
		require.Subset(t, covered, scripts)
	})
}

// dialogsPage has each kind of modal, and counts the clicks that reach its button.
const dialogsPage = `<title>dialogs</title><button onclick="document.title = confirm('Sure?')">Ask</button>
<button onclick="box.hidden = false">Subscribe</button><a href=#>Link</a>
<div id=box hidden role=dialog aria-modal=true aria-label=Offer style="position:fixed;inset:40%"><button>No thanks</button></div>`

func TestSlowTheTreeSaysWhatAPagesDialogCovers(t *testing.T) {
	t.Parallel()
	b := create(t, shared, proto.CreateSession{Image: "browser"})
	b.write("/tmp/dialogs.html", dialogsPage)
	openPage := proto.Action{Type: "launch", Open: "/tmp/dialogs.html"}
	window := b.act(openPage, unhurried(carrel.WaitWindow("dialogs"))).Window.ID
	tree := unhurried(proto.Action{Type: "tree", Window: window})
	ask := b.find(window, "button", "Ask")
	nodes := b.act(carrel.ClickOn(ask.Ref), unhurried(carrel.WaitElement("button", "Cancel")), tree).Nodes
	require.Equal(t, []any{"dialog", true}, []any{nodes[1].Role, nodes[1].Has("modal")}, proto.Outline(nodes, false))
	for name, covered := range map[string]bool{"Ask": true, "OK": false, "Reload": false} {
		require.Equal(t, covered, nodeIn(t, nodes, "button", name).Has(proto.StateCovered), name)
	}
	refused(t, errOf(b.Act(b.ctx, carrel.ClickOn(ask.Ref))), proto.Conflict, "blocked by a dialog")
	b.act(carrel.ClickOn(nodeIn(t, nodes, "button", "OK").Ref), unhurried(carrel.WaitWindow("true")))
	b.settle()

	subscribe := carrel.ClickOn(nodeIn(t, nodes, "button", "Subscribe").Ref)
	nodes = b.act(subscribe, unhurried(carrel.WaitElement("button", "No thanks")), tree).Nodes
	require.Equal(t, []string{"Offer", "No thanks"}, []string{nodes[1].Name, nodes[2].Name})
	require.True(t, nodeIn(t, nodes, "link", "Link").Has(proto.StateCovered))
	require.Empty(t, must(b.Denied(b.ctx))(t), "in all that time, Firefox has asked for nothing")
}

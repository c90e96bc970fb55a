//go:build vm && full

package e2e

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/proto"
	carrel "github.com/carrel-vm/carrel/sdk/go"
)

// A shippedProgram has the keys that open its largest dialogs.
type shippedProgram struct{ command, keys string }

var officePrograms = []shippedProgram{
	{"libreoffice --writer", "ctrl+s alt+t,o ctrl+p ctrl+h alt+shift+p"},
	{"libreoffice --calc", "ctrl+1"},
	{"libreoffice --impress", ""},
	{"gimp", "ctrl+n ctrl+o alt+e,Up,Up,Up,Up,Up,Return"},
	{"firefox-esr", "ctrl+o"},
	{"thunar-settings", ""},
	{"xfce4-terminal --preferences", ""},
}

var osworldPrograms = []shippedProgram{
	{"google-chrome", "ctrl+o"},
	{"thunderbird", ""},
	{"vlc", "ctrl+p ctrl+n ctrl+e"},
}

func TestFullEveryProgramFitsTheSmallestScreenAndSettlesOnlyOnceItIsDrawn(t *testing.T) {
	t.Parallel()
	t.Run("office", func(t *testing.T) { walk(t, "office", officePrograms) })
	t.Run("osworld", func(t *testing.T) { walk(t, "osworld", osworldPrograms) })
}

// walk opens each program and its dialogs. With CARREL_PICTURES set, it keeps a picture of each.
func walk(t *testing.T, image string, programs []shippedProgram) {
	t.Parallel()
	b := create(t, shared, proto.CreateSession{Image: image, Width: new(1024), Height: new(768)})
	b.ctx = t.Context() // Each step has a limit of its own.
	look := func(b *box, name string) {
		b.checkFit(1024, 768)
		if os.Getenv("CARREL_PICTURES") != "" {
			keep(b.t, name+".png", b.act(carrel.Screenshot()).Image)
		}
	}
	for _, program := range programs {
		b.run(program.command, func(t *testing.T, b *box) {
			// It is started as from a menu, so that nothing but the settling waits for it.
			started := must(b.Start(b.ctx, proto.Exec{Argv: strings.Fields(program.command)}))(t)
			defer func() {
				// It may have handed its window to a program that was running, and ended.
				if started.Signal(b.ctx, "KILL") != nil {
					b.act(proto.Action{Type: "close", Window: b.windows()[0].ID})
				}
				eventually(t, 0, func() int { return len(b.windows()) })
			}()
			b.settle(proto.Action{Type: "wait", MS: 1000})
			first := b.windows()
			require.NotEmpty(t, first, "the screen settled before the program had a window")
			drawn := b.picture(proto.Shot{})
			later := b.act(proto.Action{Type: "wait", MS: 5000}, carrel.Screenshot())
			const blinking = 1000
			require.Less(t, differing(drawn, decode(t, later.Image)), blinking, "the screen settled before the window was drawn")
			look(b, "first")
			for key := range strings.FieldsSeq(program.keys) {
				for chord := range strings.SplitSeq(key, ",") {
					b.settle(carrel.Key(chord))
				}
				eventually(t, len(first)+1, func() int { return len(b.windows()) })
				b.settle()
				look(b, key)
				b.act(proto.Action{Type: "close", Window: b.windows()[0].ID})
				eventually(t, len(first), func() int { return len(b.windows()) })
				b.settle()
			}
		})
	}
	require.Empty(t, must(b.Denied(b.ctx))(t), "no program asks for anything by itself")
}

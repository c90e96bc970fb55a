//go:build vm

package e2e

import (
	"fmt"
	"image"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/proto"
	carrel "github.com/carrel-vm/carrel/sdk/go"
)

func darkPixels(picture image.Image, area image.Rectangle) (count int) {
	for y := area.Min.Y; y < area.Max.Y; y++ {
		for x := area.Min.X; x < area.Max.X; x++ {
			if _, green, _, _ := picture.At(x, y).RGBA(); green < 0x8000 {
				count++
			}
		}
	}
	return count
}

// This is what make run starts, and what the README promises.
func TestCoreOneCommandGivesADesktopWhereAnAgentWritesAFile(t *testing.T) {
	t.Parallel()
	server := prepareServer(t, "")
	server.Args = []string{"--open", "desktop"}
	must(shared.BuildImage(t.Context(), proto.BuildImage{Name: "desktop"}, nil))(t)
	require.NoError(t, server.Start())
	links := func() int { return len(regexp.MustCompile(`http://\S+/view/\w+#\S+`).FindAllString(server.Log(), -1)) }
	eventually(t, 1, links)
	b := own(t, server.Session("desktop"))
	socket := b.socket()

	window := must(socket.Act(b.ctx, carrel.Launch("mousepad", "note.txt")))(t)[0].Window
	require.Contains(t, window.Title, "note.txt - Mousepad")
	firstLine := image.Rect(window.X+8, window.Y+28, window.X+400, window.Y+46)
	ink := func() int {
		return darkPixels(decode(t, must(socket.Act(b.ctx, carrel.Settle(), carrel.Screenshot()))(t)[1].Image), firstLine)
	}
	eventually(t, 0, ink)
	const text = "Hello from an agent: 你好 🙂"
	must(socket.Act(b.ctx, carrel.Type(text), carrel.Key("ctrl+s")))(t)
	b.awaitFile("note.txt", text)
	eventually(t, true, func() bool { return ink() > 200 })

	// Stopping the server pauses the desktop, and starting it brings back what was never saved.
	b.act(carrel.Type(" and more"))
	require.NoError(t, server.Stop(syscall.SIGTERM))
	require.Empty(t, server.VMs())
	require.NoError(t, server.Start())
	eventually(t, 2, links)
	b.act(carrel.Key("ctrl+s"))
	b.awaitFile("note.txt", text+" and more")
}

func printableASCII() (text string) {
	for r := ' '; r <= '~'; r++ {
		text += string(r)
	}
	return text
}

const mixedScripts = "Жук λ 한글 🙂 👩\u200d💻 e\u0301 Éé ß"

func (b *box) windows() []proto.Window { return b.act(proto.Action{Type: "windows"}).Windows }

func (b *box) hasWindow(title string) bool {
	return slices.ContainsFunc(b.windows(), func(w proto.Window) bool { return strings.Contains(w.Title, title) })
}

func TestProgramsGetExactlyWhatIsTypedAndPasted(t *testing.T) {
	t.Parallel()
	b := create(t, shared, proto.CreateSession{Env: map[string]string{"LANG": "C"}})
	editor := b.act(carrel.Launch("mousepad", "text.txt")).Window
	saved := func(b *box, want string, actions ...proto.Action) {
		b.t.Helper()
		erase := []proto.Action{carrel.Key("ctrl+a"), carrel.Key("delete")}
		b.act(slices.Concat(erase, actions, []proto.Action{carrel.Key("ctrl+s")})...)
		b.awaitFile("text.txt", want)
	}
	b.run("all of ASCII", func(_ *testing.T, b *box) {
		saved(b, "if (a<b && c>d) <i>"+printableASCII(), carrel.Type("if (a<b && c>d) <i>"), carrel.Type(printableASCII()))
	})
	b.run("line endings and tabs", func(_ *testing.T, b *box) { saved(b, "a\nb\tc\nd", carrel.Type("a\nb\tc\r\nd")) })
	b.run("other scripts", func(_ *testing.T, b *box) { saved(b, mixedScripts, carrel.Type(mixedScripts)) })
	b.run("the clipboard, both ways and twice", func(t *testing.T, b *box) {
		text, get := "東京 🙂\nzwei", proto.Action{Type: "clipboard_get"}
		b.act(carrel.Key("ctrl+a"), carrel.Key("delete"), proto.Action{Type: "clipboard_set", Text: &text})
		for _, want := range []string{text, text + text} {
			// The editor reads later keys while it waits for the text, so one save may come before the paste.
			b.act(carrel.Key("ctrl+v"))
			eventually(t, want, func() string { b.act(carrel.Key("ctrl+s"), carrel.Settle()); return b.read("text.txt") })
		}
		require.Equal(t, text+text, *b.act(carrel.Key("ctrl+a"), carrel.Key("ctrl+c"), get).Text)
	})
	b.run("a second layout and Caps Lock", func(t *testing.T, b *box) {
		b.sh("setxkbmap -layout de,ru -option grp:alt_shift_toggle")
		b.act(carrel.Key("alt+shift"), carrel.Key("capslock"))
		state := func() string { return b.sh(`xset q | grep -oE '(Caps Lock|Group 2): +on' | xargs`) }
		require.Equal(t, "Caps Lock: on Group 2: on", state())
		saved(b, "yZ@^`ä{ж", carrel.Type("yZ@^`ä{ж"))
		require.Equal(t, "Caps Lock: on Group 2: on", state())
		b.act(carrel.Key("alt+shift"), carrel.Key("capslock"))
		b.sh("setxkbmap -layout us -option")
	})
	b.run("a keymap that changes between two texts", func(_ *testing.T, b *box) {
		for i, change := range []string{
			"setxkbmap -layout fr",
			"setxkbmap -layout us",
			"xmodmap -e 'keycode 24 = z Z' -e 'keycode 52 = q Q'",
			"setxkbmap -layout de -print | xkbcomp -w 0 - $DISPLAY",
			"setxkbmap -layout us",
		} {
			b.sh("%s", change)
			text := fmt.Sprint("qwaz, ", i)
			saved(b, text, carrel.Type(text))
		}
	})
	b.run("borrowing keys leaves any keymap as it was", func(t *testing.T, b *box) {
		for i, change := range []string{
			"setxkbmap -layout de -variant neo",
			"setxkbmap -layout us,ru,gr,il -variant ''",
			"setxkbmap -layout us; xmodmap -e 'keycode 108 = Mode_switch' -e 'keycode 171 = a A adiaeresis Adiaeresis'",
		} {
			b.sh("%s", change)
			before, text := b.sh("xkbcomp $DISPLAY -"), "x"+distinctCJK(50*i, 50)
			saved(b, text, carrel.Type(text))
			require.Equal(t, before, b.sh("xkbcomp $DISPLAY -"), change)
		}
		b.sh("setxkbmap -layout us")
	})
	b.run("a terminal, and moving the focus by a click", func(t *testing.T, b *box) {
		launch := carrel.Launch("xfce4-terminal", "--title=shell", "--geometry=40x8+700+560",
			"-x", "sh", "-c", "cat >typed; sleep 1000")
		terminal := b.act(launch).Window
		require.True(t, terminal.Focused)
		b.act(proto.Action{Type: "focus", Window: editor.ID})
		require.Equal(t, editor.ID, b.windows()[0].ID)
		moveEditor := proto.Action{
			Type: "drag",
			Path: [][]int{{editor.X + 100, editor.Y - 12}, {editor.X + 130, editor.Y - 2}},
		}
		clickTerminal := carrel.Click(terminal.X+terminal.Width-40, terminal.Y+terminal.Height-20)
		b.act(moveEditor, clickTerminal, carrel.Type(mixedScripts+"\n"))
		b.awaitFile("typed", mixedScripts+"\n")
		b.act(proto.Action{Type: "close", Window: terminal.ID})
		eventually(t, false, func() bool { return b.hasWindow("shell") })
		refused(t, errOf(b.Act(b.ctx, proto.Action{Type: "focus", Window: terminal.ID})), proto.NotFound, "window")
	})
	b.run("a mebibyte on the clipboard", func(t *testing.T, b *box) {
		// Few, long words keep the editor from laying out thousands of lines under emulation.
		text := strings.Repeat("東京 🙂 "+strings.Repeat("z", 243)+"\n", 4096)
		require.Len(t, text, 1<<20)
		b.act(
			proto.Action{Type: "focus", Window: editor.ID},
			carrel.Key("ctrl+a"),
			proto.Action{Type: "clipboard_set", Text: &text},
			carrel.Key("ctrl+v"),
		)
		eventually(t, true, func() bool { return b.hasWindow("*") })
		b.act(proto.Action{Type: "clipboard_set", Text: new("")}, carrel.Key("ctrl+a"), carrel.Key("ctrl+c"))
		require.True(t, text == *b.act(proto.Action{Type: "clipboard_get"}).Text, "the text came back changed")
	})
}

func TestTheDesktopWorksByMouse(t *testing.T) {
	t.Parallel()
	b := desktop(t)
	require.Empty(t, b.windows(), "nothing greets the user")
	b.run("launch says why there is no window", func(t *testing.T, b *box) {
		refused(t, errOf(b.Act(b.ctx, carrel.Launch("no-such-program"))), proto.NotFound, "no-such-program")
		refused(t, errOf(b.Act(b.ctx, carrel.Launch("sh", "-c", "echo broken >&2; exit 3"))), proto.Invalid, "broken")
		openMissing := proto.Action{Type: "launch", Open: "missing.txt"}
		refused(t, errOf(b.Act(b.ctx, openMissing)), proto.NotFound, "/home/user/missing.txt")
		windowless := proto.Action{Type: "launch", Argv: []string{"sleep", "60"}, TimeoutMS: 300}
		refused(t, errOf(b.Act(b.ctx, windowless)), proto.Timeout, "no window")
	})
	b.run("a file is dragged onto a folder", func(t *testing.T, b *box) {
		b.sh("mkdir -p work/folder && echo hello >work/note.txt")
		w := b.act(proto.Action{Type: "launch", Open: "work"}).Window
		require.Equal(t, "Thunar", w.Class)
		b.act(proto.Action{Type: "settle", QuietMS: 2000, TimeoutMS: 60_000})
		b.act(proto.Action{Type: "drag", Path: [][]int{{w.X + 375, w.Y + 102}, {w.X + 240, w.Y + 102}}})
		b.awaitFile("work/folder/note.txt", "hello\n")
		eventually(t, "folder", func() string { return b.sh("ls work") })
		b.act(proto.Action{Type: "close", Window: w.ID})
		eventually(t, 0, func() int { return len(b.windows()) })
	})
	b.run("the launchers launch", func(t *testing.T, b *box) {
		icon := carrel.Click(60, 395)
		icon.Count = new(2)
		b.act(carrel.Settle(), icon)
		eventually(t, true, func() bool { return b.hasWindow("Mousepad") })
		b.act(carrel.Click(149, 16))
		eventually(t, true, func() bool { return b.hasWindow("Terminal") })
	})
}

func TestTheAgentSurvivesWhatAGuestDoesToIt(t *testing.T) {
	t.Parallel()
	b := create(t, shared, proto.CreateSession{DiskMB: 512, Width: new(1024), Height: new(700)})
	kept := must(b.Start(b.ctx, proto.Exec{Command: "echo kept"}))(t)
	b.sh("for signal in $(seq 64); do sudo kill -$signal 1; done; sudo killall -9 init carrel-guest; true")
	require.Contains(t, b.exec(proto.Exec{Command: "cat /dev/zero >filler", User: "root"}).Stderr, "No space left")
	refused(t, b.WriteFile(b.ctx, "more", make([]byte, 16<<20)), proto.TooLarge, "disk is full")
	refused(t, errOf(b.Stat(b.ctx, "more")), proto.NotFound, "more")

	server := b.sh("pgrep Xtigervnc")
	b.exec(proto.Exec{Command: "kill -9 -1", User: "root"})
	eventually(t, true, func() bool {
		now := strings.TrimSpace(b.exec(proto.Exec{Command: "pgrep xfdesktop >/dev/null && pgrep Xtigervnc"}).Stdout)
		return now != "" && now != server
	})
	require.Equal(t, image.Pt(1024, 700), b.picture(proto.Shot{}).Bounds().Size(),
		"the display is back, at its size, on a full disk")
	b.act(carrel.Move(31, 41))
	require.Contains(t, b.sh("xdotool getmouselocation"), "x:31 y:41")
	require.Equal(t, kept.ID, must(b.Processes(b.ctx))(t)[0].ID, "the same agent still has its handles")
}

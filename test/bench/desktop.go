package main

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/carrel-vm/carrel/proto"
	carrel "github.com/carrel-vm/carrel/sdk/go"
	"github.com/carrel-vm/carrel/test/rig"
	"github.com/carrel-vm/carrel/test/rig/probed"
)

// bareX is the probe on an Xvfb of the host's.
type bareX struct {
	dir     string
	env     []string
	do      func(command string)
	started []*exec.Cmd
}

func startBareX() *bareX {
	x := &bareX{dir: must(os.MkdirTemp("", "carrel-bench-"))}
	start := func(argv ...string) (*bufio.Reader, io.Writer) {
		cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
		cmd.Env, cmd.SysProcAttr = x.env, &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM}
		out, in := must(cmd.StdoutPipe()), must(cmd.StdinPipe())
		check(cmd.Start())
		x.started = append(x.started, cmd)
		return bufio.NewReader(out), in
	}
	display, _ := start("Xvfb", "-displayfd", "1", "-screen", "0", "1280x800x24", "-nolisten", "tcp")
	x.env = append(os.Environ(), "DISPLAY=:"+strings.TrimSpace(must(display.ReadString('\n'))))
	events, commands := start(rig.Path(".cache", "bin", "probe"))
	x.do = func(command string) {
		must(fmt.Fprintln(commands, command))
		for !strings.Contains(must(events.ReadString('\n')), "done") {
			continue
		}
	}
	return x
}

func (x *bareX) scrot() (size int64) {
	path := filepath.Join(x.dir, "scrot.png")
	cmd := exec.CommandContext(ctx, "scrot", "-o", path)
	cmd.Env = x.env
	check(cmd.Run())
	return must(os.Stat(path)).Size()
}

func (x *bareX) stop() {
	for _, cmd := range x.started {
		_ = cmd.Process.Signal(syscall.SIGTERM) // The probe ends with its display.
		_ = cmd.Wait()
	}
	check(os.RemoveAll(x.dir))
}

// benchScreenshot has both sides show real pictures of the desktop at work.
func benchScreenshot() {
	server, stop := serve("")
	defer stop()
	x := startBareX()
	defer x.stop()
	s := must(server.Create(ctx, proto.CreateSession{}))
	var pictures [][]byte
	programs := [][]string{
		{"mousepad", "/usr/share/common-licenses/GPL-3"},
		{"xfce4-terminal", "--maximize", "-x", "sh", "-c", "ls -l /usr/bin; sleep 9999"},
	}
	for _, program := range programs {
		settle := proto.Action{Type: "settle", QuietMS: 2500, TimeoutMS: 60_000}
		pictures = append(pictures, must(s.Act(ctx, carrel.Launch(program...), settle, carrel.Screenshot()))[2].Image)
	}
	probe := must(rig.StartProbe(ctx, s))
	defer probe.Close()
	for _, picture := range pictures {
		check(s.WriteFile(ctx, "/tmp/picture.png", picture))
		must(probe.Do(ctx, "load /tmp/picture.png"))
		check(os.WriteFile(x.dir+"/picture.png", picture, 0o644))
		x.do("load " + x.dir + "/picture.png")
	}
	measure := func(command func(i int) string) (ours, theirs, ourSize, theirSize samples) {
		for i := range 45 {
			must(probe.Do(ctx, command(i)))
			ours.time(func() { ourSize = append(ourSize, float64(len(must(s.Screenshot(ctx, proto.Shot{}))))/1024) })
			x.do(command(i))
			theirs.time(func() { theirSize = append(theirSize, float64(x.scrot())/1024) })
		}
		const warmUp = 5
		return ours[warmUp:], theirs[warmUp:], ourSize, theirSize
	}
	ours, theirs, _, _ := measure(func(i int) string { return fmt.Sprint("show ", i%2) })
	compare("Screenshot after a full repaint", ours, "`scrot` on a bare Xvfb", theirs, 4)
	ours, theirs, ourSize, theirSize := measure(func(i int) string { return fmt.Sprint("dot ", i) })
	compare("Screenshot after a small change", ours, "the same", theirs, 4)
	compare("Its size, KiB", ourSize, "the same", theirSize, 0.5)
	benchScaledScreenshot(server)
}

// benchScaledScreenshot measures the kinds that models are sent. Each kind has a run of its own, as a model's would.
func benchScaledScreenshot(server *rig.Server) {
	s := must(server.Create(ctx, proto.CreateSession{Width: new(1920), Height: new(1080)}))
	settle := proto.Action{Type: "settle", QuietMS: 2500, TimeoutMS: 60_000}
	terminal := carrel.Launch("xfce4-terminal", "--maximize", "-x", "sh", "-c", "ls -lC /usr/bin; sleep 9999")
	check(s.WriteFile(ctx, "/tmp/picture.png", must(s.Act(ctx, terminal, settle, carrel.Screenshot()))[2].Image))
	probe := must(rig.StartProbe(ctx, s))
	defer probe.Close()
	must(probe.Do(ctx, "load /tmp/picture.png"))
	must(probe.Do(ctx, "show 0"))
	dots := 0
	measure := func(shot proto.Shot) (times samples) {
		for range 45 {
			dots++
			must(probe.Do(ctx, fmt.Sprint("dot ", dots)))
			times.time(func() { must(s.Screenshot(ctx, shot)) })
		}
		return times[5:]
	}
	plain := measure(proto.Shot{})
	const name = "Screenshot of 1920x1080 after a small change, "
	compare(name+"1280 wide", measure(proto.Shot{MaxWidth: 1280}), "a plain PNG", plain, 0.5)
	compare(name+"as JPEG", measure(proto.Shot{Format: "jpeg"}), "the same", plain, 0.5)
	compare(name+"both", measure(proto.Shot{MaxWidth: 1280, Format: "jpeg"}), "the same", plain, 0.5)
}

func benchInput() {
	server, stop := serve("")
	defer stop()
	s := must(server.Create(ctx, proto.CreateSession{}))
	probe := must(rig.StartProbe(ctx, s))
	defer probe.Close()
	socket := must(s.Connect(ctx))
	defer socket.Close()
	// delivered fails the run if anything was lost.
	delivered := func(kind string, count int) []probed.Event {
		return must(probe.Until(func(e probed.Event) bool {
			if e.Type == kind && e.Keysym != 0xffe1 {
				count--
			}
			return count == 0
		}))
	}
	xdotool := func(args ...string) {
		must(s.Exec(ctx, proto.Exec{Argv: append([]string{"xdotool"}, args...), TimeoutMS: new(0)}))
	}
	var ours, theirs samples
	for i := range 45 {
		ours.time(func() { must(socket.Act(ctx, carrel.Click(100+i, 300))) })
		delivered("release", 1)
		time.Sleep(50 * time.Millisecond)
		theirs.time(func() { xdotool("mousemove", fmt.Sprint(100+i), "400", "click", "1") })
		delivered("release", 1)
		time.Sleep(50 * time.Millisecond)
	}
	compare("Click, acknowledged", ours[5:], "`xdotool` through `exec`", theirs[5:], 20)

	text := strings.Repeat("The quick brown fox (No. 42) jumps over the lazy dog! ", 19)[:1000]
	ours, theirs = nil, nil
	for i := range 7 {
		ours.time(func() {
			must(socket.Act(ctx, carrel.Type(text)))
			if probed.Text(delivered("key", len(text))) != text {
				panic("the text arrived changed")
			}
		})
		if i < 3 {
			theirs.time(func() { xdotool("type", text); must(probe.Do(ctx, "fill 000000")) })
		}
	}
	compare("1,000 ASCII characters, delivered", ours, "`xdotool type`", theirs, 5)
}

// benchCJK types characters that the layout lacks, and that the editor has not drawn before.
func benchCJK() {
	const count = 300
	server, stop := serve("")
	defer stop()
	s := must(server.Create(ctx, proto.CreateSession{}))
	sh(s, "touch typed")
	must(s.Act(ctx, carrel.Launch("mousepad", "typed"), longSettle))
	drawn := proto.Action{Type: "settle", QuietMS: 50, TimeoutMS: 60_000}
	enter := func(times *samples, text string, how ...proto.Action) {
		times.time(func() { must(s.Act(ctx, append(how, drawn)...)) })
		must(s.Act(ctx, carrel.Key("ctrl+s"), longSettle, carrel.Key("ctrl+a"), carrel.Key("delete"), longSettle))
		if sh(s, "cat typed") != text {
			panic("the text arrived changed")
		}
	}
	next := rune(0x4e00)
	distinct := func(count int) string {
		var text strings.Builder
		for range count {
			text.WriteRune(next)
			next++
		}
		return text.String()
	}
	ascii := strings.Repeat("The quick brown fox (No. 42) jumps over the lazy dog! ", 6)[:count]
	var ours, theirs, repeated, pasted samples
	for range 6 {
		enter(&theirs, ascii, carrel.Type(ascii))
		text := distinct(count)
		enter(&ours, text, carrel.Type(text))
		text = strings.Repeat(distinct(count/10), 10)
		enter(&repeated, text, carrel.Type(text))
		text = distinct(count)
		enter(&pasted, text, proto.Action{Type: "clipboard_set", Text: &text}, carrel.Key("ctrl+v"))
	}
	compare("300 distinct CJK characters, typed into Mousepad and drawn", ours[1:], "300 of ASCII", theirs[1:], 1/1.5)
	compare("As many, of only 30 kinds, which one change of the keymap covers", repeated[1:], "the same", theirs[1:], 0)
	bound("As many, pasted and drawn", pasted[1:], 0)
}

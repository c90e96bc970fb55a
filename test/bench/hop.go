package main

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"os/exec"
	"strings"

	"github.com/carrel-vm/carrel/desktop/vm"
	"github.com/carrel-vm/carrel/desktop/vm/qemu"
	"github.com/carrel-vm/carrel/proto"
	carrel "github.com/carrel-vm/carrel/sdk/go"
)

// hostTimes keeps the host's part of each answer that has a Server-Timing.
type hostTimes struct{ samples }

func (h *hostTimes) RoundTrip(r *http.Request) (*http.Response, error) {
	response, err := http.DefaultTransport.RoundTrip(r)
	if err == nil {
		var host float64
		if _, err := fmt.Sscanf(response.Header.Get("Server-Timing"), "host;dur=%f", &host); err == nil {
			h.samples = append(h.samples, host)
		}
	}
	return response, err
}

// startAndQuitQEMU is the least that anything which starts a VM must pay.
func startAndQuitQEMU() (times samples) {
	for range 15 {
		cmd := exec.CommandContext(ctx, qemu.Binary, "-nodefaults", "-no-user-config", "-display", "none", "-S",
			"-machine", vm.MachineType, "-accel", "tcg", "-qmp", "stdio")
		cmd.Stdin = strings.NewReader(`{"execute": "qmp_capabilities"} {"execute": "quit"}`)
		times.time(func() { check(cmd.Run()) })
	}
	return times
}

// benchHop restores snapshots in any order and with no rest, so that work which is put off counts too.
func benchHop() {
	server, stop := serve("")
	defer stop()
	host := &hostTimes{}
	server.HTTP = &http.Client{Transport: host}
	for range 15 {
		check(must(server.Create(ctx, proto.CreateSession{})).Delete(ctx))
	}
	bare := startAndQuitQEMU()
	compare("Unpooled create: the host's part", host.samples, "starting and quitting a bare QEMU", bare, 2)

	s := must(server.Create(ctx, proto.CreateSession{}))
	must(s.Act(ctx, carrel.Launch("mousepad")))
	var snapshots []string
	for i := range 50 {
		must(s.Act(ctx, carrel.Type(fmt.Sprintln("line", i)), proto.Action{Type: "settle"}))
		snapshots = append(snapshots, must(s.SnapshotWith(ctx, unsynced)).ID)
	}
	host.samples = nil
	var answered samples
	for random := rand.New(rand.NewPCG(1, 0)); len(answered) < 100; {
		answered.time(func() {
			check(s.Restore(ctx, proto.Restore{Snapshot: snapshots[random.IntN(len(snapshots))]}))
			must(s.Act(ctx, proto.Action{Type: "cursor"}))
		})
	}
	compare("100 hops among 50 snapshots: the host's part of each", host.samples, "the same", bare, 4)
	bound("The same, to the first answered action", answered, 0)
	rest()
	var waiting samples
	for _, pid := range server.Standbys() {
		waiting = append(waiting, privateMB(pid))
	}
	bound("Each QEMU that is kept waiting: private memory, MiB", waiting, 0)
}

// benchSearch is a search over an agent's choices. Each step goes back to a state that has been reached, types a word, looks
// at the screen and saves the new state.
func benchSearch() {
	search := func(config string) (steps samples) {
		server, stop := serve(config)
		defer stop()
		s := must(server.Create(ctx, proto.CreateSession{}))
		must(s.Act(ctx, carrel.Launch("mousepad"), carrel.Settle()))
		// The frontier is kept small, as a beam search does, and each state has the text that led to it.
		const beam = 10
		type node struct{ snapshot, text string }
		frontier := []node{{snapshot: must(s.SnapshotWith(ctx, unsynced)).ID}}
		var last node
		for random := rand.New(rand.NewPCG(1, 0)); len(steps) < 200; {
			steps.time(func() {
				from, word := frontier[random.IntN(len(frontier))], fmt.Sprint(len(steps), " ")
				check(s.Restore(ctx, proto.Restore{Snapshot: from.snapshot}))
				must(s.Act(ctx, carrel.Type(word), proto.Action{Type: "screenshot"}))
				last = node{must(s.SnapshotWith(ctx, unsynced)).ID, from.text + word}
				if frontier = append(frontier, last); len(frontier) > beam {
					check(server.DeleteSnapshot(ctx, frontier[0].snapshot))
					frontier = frontier[1:]
				}
			})
		}
		results := must(s.Act(ctx, carrel.Key("ctrl+a"), carrel.Key("ctrl+c"), proto.Action{Type: "clipboard_get"}))
		if typed := *results[2].Text; typed != last.text {
			panic(fmt.Sprintf("the editor has %q, and the path to that state typed %q", typed, last.text))
		}
		return steps
	}
	compare("A step of a tree search in an editor", search(""), "on QEMU's own save and load", search("snapshots: whole"), 0)
}

// benchFreed takes a snapshot after a program has filled 300 MiB and exited.
func benchFreed() {
	server, stop := serve("")
	defer stop()
	s := must(server.Create(ctx, proto.CreateSession{Image: "headless"}))
	vm := server.VMs()[0]
	sh(s, `python3 -c "import os; piece = os.urandom(1 << 20); filled = [piece + bytes(i) for i in range(300)]"`)
	before := privateMB(vm)
	saved := must(s.Snapshot(ctx, ""))
	bound("A snapshot after a program fills 300 MiB and exits: stored, MiB", samples{float64(saved.SizeBytes) / (1 << 20)}, 30)
	compare("The VM's private memory after it, MiB", samples{privateMB(vm)}, "before it", samples{before}, 0)
}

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
}

package main

import (
	"fmt"
	"net/http"
	"os"
	"time"

	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/test/rig"
)

// stockTask opens a terminal, which is a task's first step, and changes files.
const stockTask = `gnome-terminal --wait -- sh -c 'mkdir Desktop/done && cp -r /usr/share/glib-2.0 Desktop/done' && test -d Desktop/done`

// benchStock measures the stand-in for OSWorld's official disk.
func benchStock() {
	server, stop := serve("")
	defer stop()
	image := must(server.GNOMEImage(ctx, func(message string) { fmt.Fprintln(os.Stderr, message) }))
	s := must(server.Create(ctx, proto.CreateSession{Image: image}))
	start := must(s.Snapshot(ctx, ""))
	var resets, clocks, reboots, private samples
	host := &hostTimes{}
	server.HTTP = &http.Client{Transport: host}
	for range 7 {
		must(server.OSWorldExecute(ctx, s.ID, "touch Desktop/changed"))
		rest()
		resets.time(func() { check(s.Restore(ctx, proto.Restore{Snapshot: start.ID})) })
		rest()
		setClock := fmt.Sprint("echo password | sudo -S date -s @", time.Now().Unix())
		clocks.time(func() { must(server.OSWorldExecute(ctx, s.ID, setClock)) })
	}
	bound("Reset a stock guest: the host's part", host.samples, 0)
	bound("Its server sets the clock again, with no reset", clocks, 0)
	reboots.time(func() { check(s.PowerCycle(ctx, proto.Wake{})) })
	compare("Reset a stock guest, until its server has set the clock", resets, "boot it, until that server listens", reboots, 100)

	check(s.Delete(ctx))
	// One at a time, so that each has the CPUs for its task.
	for range 8 {
		fork := must(server.Create(ctx, proto.CreateSession{Snapshot: start.ID}))
		must(server.OSWorldExecute(ctx, fork.ID, stockTask))
		must(fork.Screenshot(ctx, proto.Shot{}))
	}
	for _, pid := range server.VMs() {
		private = append(private, float64(rig.ProcFigure(pid, "smaps_rollup", "Private_Dirty"))/1024)
	}
	bound("Private memory of each of 8 forks of its 4,096 MiB after a task, MiB", private, 1024)
}

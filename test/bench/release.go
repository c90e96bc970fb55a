package main

import (
	"fmt"
	"time"

	"github.com/carrel-vm/carrel/proto"
	carrel "github.com/carrel-vm/carrel/sdk/go"
	"github.com/carrel-vm/carrel/test/rig"
)

// withinATenth is the ratio of what is a tenth slower than its baseline.
const withinATenth = 0.91

// side is a desktop on one of the two servers that benchRelease compares.
type side struct {
	server  *rig.Server
	session *carrel.Session
	socket  *carrel.Socket
	probe   *rig.Probe
	// quickSnapshot is the request for one that is not synced.
	quickSnapshot proto.CreateSnapshot
}

func openSide(server *rig.Server, quickSnapshot proto.CreateSnapshot) side {
	s := must(server.Create(ctx, proto.CreateSession{}))
	return side{server, s, must(s.Connect(ctx)), must(rig.StartProbe(ctx, s)), quickSnapshot}
}

// takeTurns runs rounds on both sides, each going first half of the time.
func takeTurns[Side any](sides []Side, rounds int, round func(s Side, i int, times *samples)) (times [2]samples) {
	for i := range rounds {
		for _, which := range []int{i % 2, 1 - i%2} {
			round(sides[which], i, &times[which])
		}
	}
	return times
}

// benchRelease compares today's server with the last release.
func benchRelease() {
	release := must(rig.Released(ctx))
	today, stop := serve("")
	defer stop()
	settings := fmt.Sprintf("image_dir: %q\nguest_agent: %q", release.ImageDir, release.GuestAgent)
	released, stopReleased := serveProgram(release.Binary, settings)
	defer stopReleased()
	sides := []side{openSide(today, unsynced), openSide(released, proto.CreateSnapshot{})}

	inTurn := func(measure string, rounds int, target float64, round func(s side, i int, times *samples)) {
		const warmUp = 4
		times := takeTurns(sides, warmUp+rounds, round)
		compare(measure, times[0][warmUp:], "the last release", times[1][warmUp:], target)
	}
	inTurn("Click, acknowledged", 200, withinATenth, func(s side, i int, times *samples) {
		times.time(func() { must(s.socket.Act(ctx, carrel.Click(100+i, 300))) })
		must(s.probe.Do(ctx, "mark"))
		time.Sleep(20 * time.Millisecond)
	})
	inTurn("Screenshot after a small change", 200, withinATenth, func(s side, i int, times *samples) {
		must(s.probe.Do(ctx, fmt.Sprint("dot ", i)))
		times.time(func() { must(s.session.Screenshot(ctx, proto.Shot{})) })
	})
	inTurn("Snapshot: the call, not synced", 30, withinATenth, func(s side, _ int, times *samples) {
		sh(s.session, change)
		rest()
		times.time(func() { must(s.session.SnapshotWith(ctx, s.quickSnapshot)) })
		rest()
	})
	// Under emulation, these show what AVX and the instructions beside it cost.
	for _, work := range [][2]string{
		{"Starting Python", "python3 -c 'import json, subprocess'"},
		{"Compressing a program", "gzip -1 </usr/bin/bash >/dev/null"},
		{"SHA-256 of 10 MiB", "head -c 10M /dev/zero | openssl sha256"},
		{"AES of 10 MiB", "head -c 10M /dev/zero | openssl enc -aes-128-ctr -pbkdf2 -iter 1 -k key >/dev/null"},
	} {
		inTurn(work[0], 6, 0, func(s side, _ int, times *samples) { times.time(func() { sh(s.session, work[1]) }) })
	}
	inTurn("Create a desktop", 40, withinATenth, func(s side, _ int, times *samples) {
		var made *carrel.Session
		times.time(func() { made = must(s.server.Create(ctx, proto.CreateSession{})) })
		check(made.Delete(ctx))
		rest()
	})
	compareCommands(today, released)
}

// compareCommands times three stretches of a new desktop's commands. Under emulation each adds a MiB of translated code.
// That is slower into new memory than into a cache that has been full before, and the two caches fill at different times.
func compareCommands(today, released *rig.Server) {
	const stretch, last = 150, 1300
	desktops := []*carrel.Session{
		must(today.Create(ctx, proto.CreateSession{})),
		must(released.Create(ctx, proto.CreateSession{})),
	}
	times := takeTurns(desktops, last, func(s *carrel.Session, _ int, times *samples) {
		times.time(func() { must(s.Exec(ctx, proto.Exec{Argv: []string{"true"}})) })
	})
	for _, end := range []int{stretch, 500, last} {
		start := end - stretch
		measure := fmt.Sprintf("A command that does nothing: numbers %d to %d", start+1, end)
		compare(measure, times[0][start:end], "the last release", times[1][start:end], withinATenth)
	}
}

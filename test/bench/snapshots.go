package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/carrel-vm/carrel/proto"
	carrel "github.com/carrel-vm/carrel/sdk/go"
	"github.com/carrel-vm/carrel/test/rig"
)

// change rewrites a few mebibytes. With what running it touches, about 10 MiB of the guest's memory changes.
const change = "head -c 4M /dev/urandom | dd of=/dev/shm/change conv=notrunc status=none"

var unsynced = proto.CreateSnapshot{Durable: new(false)}

type cycle struct{ frozen, call, durable, other, answered, resume, changedMB samples }

func measureCycles(s *carrel.Session, rounds int, withPause bool) (c cycle) {
	answer := func() { must(s.Act(ctx, proto.Action{Type: "cursor"})) }
	start := must(s.Snapshot(ctx, ""))
	for range rounds {
		// Each round starts from the same state, on memory of the kind that its method loads.
		rest()
		c.other.time(func() { check(s.Restore(ctx, proto.Restore{Snapshot: start.ID})); answer() })
		sh(s, change)
		rest()
		var snapshot proto.Snapshot
		c.call.time(func() { snapshot = must(s.SnapshotWith(ctx, unsynced)) })
		c.frozen, c.changedMB = append(c.frozen, snapshot.FrozenMS), append(c.changedMB, float64(snapshot.SizeBytes)/(1<<20))
		rest()
		c.answered.time(func() { check(s.Restore(ctx, proto.Restore{Snapshot: snapshot.ID})); answer() })
		if withPause {
			sh(s, change)
			rest()
			c.durable.time(func() { must(s.Snapshot(ctx, "")) })
			rest()
			check(s.Pause(ctx))
			rest()
			c.resume.time(func() { check(s.Resume(ctx, proto.Wake{})); answer() })
		}
	}
	return c
}

// The baseline is a server that is set to use QEMU's own save and load. Its save is timed inside the
// freeze, so that it is not charged for Carrel's checksum.
func benchSnapshot() {
	run := func(config string, rounds int) cycle {
		server, stop := serve(config)
		defer stop()
		return measureCycles(must(server.Create(ctx, proto.CreateSession{})), rounds, config == "")
	}
	ours, theirs := run("", 11), run("snapshots: whole", 5)
	compare("Snapshot: stored, MiB", ours.changedMB, "QEMU's own save", theirs.changedMB, 0)
	compare("Snapshot: the guest stands still", ours.frozen, "the same", theirs.frozen, 20)
	compare("Snapshot: the call, with durable: false", ours.call, "the same", theirs.frozen, 15)
	compare("Snapshot: the call, synced", ours.durable, "the same, not synced", theirs.frozen, 0)
	compare("Restore of the latest snapshot, to the first answered action", ours.answered, "QEMU's own load",
		theirs.answered, 6)
	compare("Restore of any other snapshot, likewise", ours.other, "the same", theirs.answered, 3.7)
	compare("Resume, to the first answered action", ours.resume, "the same", theirs.answered, 1)
}

func benchChain() {
	server, stop := serve("")
	defer stop()
	s := must(server.Create(ctx, proto.CreateSession{}))
	var calls samples
	for i := range 205 {
		check(s.WriteFile(ctx, fmt.Sprint("file", i), slices.Repeat([]byte{byte(i)}, 100<<10)))
		calls.time(func() { must(s.SnapshotWith(ctx, unsynced)) })
	}
	compare("Snapshots 196 to 205 of a session", calls[195:], "its snapshots 2 to 11", calls[1:11], 0)
}

// fork returns the time for each child, and each child's private memory once it has answered an action.
func fork(server *rig.Server, parent *carrel.Session, count int) (each, memory samples) {
	others := server.VMs()
	var children []*carrel.Session
	each.time(func() {
		children = must(parent.Fork(ctx, proto.Fork{Count: &count, Labels: map[string]string{"child": ""}}))
	})
	for _, child := range children {
		must(child.Act(ctx, proto.Action{Type: "cursor"}))
	}
	time.Sleep(time.Second)
	for _, pid := range server.VMs() {
		if !slices.Contains(others, pid) {
			memory = append(memory, privateMB(pid))
		}
	}
	must(server.DeleteLabelled(ctx, "child"))
	return samples{each[0] / float64(count)}, memory
}

func benchFork() {
	server, stop := serve("")
	defer stop()
	whole, stopWhole := serve("snapshots: whole")
	defer stopWhole()
	ours, theirs := must(server.Create(ctx, proto.CreateSession{})), must(whole.Create(ctx, proto.CreateSession{}))
	measure := func(command, changed string) {
		sh(ours, command)
		sh(theirs, command)
		_, baseline := fork(whole, theirs, 2)
		_, memory := fork(server, ours, 32)
		compare("Fork 32 after "+changed+" changed: private MiB each", memory, "QEMU's own load", baseline, 4)
	}
	measure(change, "10 MiB")
	var lone samples
	for range 15 {
		var s *carrel.Session
		lone.time(func() { s = must(server.Create(ctx, proto.CreateSession{})) })
		check(s.Delete(ctx))
	}
	for _, count := range []int{4, 100} {
		each, _ := fork(server, ours, count)
		compare(fmt.Sprintf("Fork %d: time for each child", count), each, "a lone create", lone, 1/0.6)
	}
	measure("for i in $(seq 125); do cat /dev/shm/change; done >/dev/shm/large", "500 MiB")
}

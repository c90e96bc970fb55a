package main

import (
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/carrel-vm/carrel/proto"
	carrel "github.com/carrel-vm/carrel/sdk/go"
	"github.com/carrel-vm/carrel/test/rig"
)

func benchCreate() {
	server, stop := serve("")
	defer stop()
	// A forced reboot is a cold boot of the same image. It returns once the drawn desktop has been quiet for this long.
	const quietMS = 2250
	var cold, created, shot, pooled samples
	s := must(server.Create(ctx, proto.CreateSession{}))
	cold.time(func() { check(s.PowerCycle(ctx, proto.Wake{})) })
	cold[0] -= quietMS
	check(s.Delete(ctx))
	for range 15 {
		rest()
		shot.time(func() {
			created.time(func() { s = must(server.Create(ctx, proto.CreateSession{})) })
			must(s.Screenshot(ctx, proto.Shot{}))
		})
		check(s.Delete(ctx))
	}
	compare("Create to first screenshot", shot, "cold boot", cold, 100)

	warm, stopWarm := serve("pool: {desktop: 1}")
	defer stopWarm()
	for range 15 {
		for must(warm.Server(ctx)).Pool["desktop"] == 0 {
			time.Sleep(100 * time.Millisecond)
		}
		pooled.time(func() { s = must(warm.Create(ctx, proto.CreateSession{})) })
		check(s.Delete(ctx))
	}
	compare("Create from the warm pool", pooled, "unpooled", created, 10)
}

// privateMB is the memory that only this process has, and that the kernel cannot simply drop.
func privateMB(pid int) float64 {
	return float64(rig.ProcFigure(pid, "smaps_rollup", "Anonymous")) / 1024
}

func cpuTime(pid int) (total time.Duration) {
	for _, task := range must(os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))) {
		var ran time.Duration
		// The thread may have ended.
		if data, err := os.ReadFile(fmt.Sprintf("/proc/%d/task/%s/schedstat", pid, task.Name())); err == nil {
			must(fmt.Fscan(strings.NewReader(string(data)), &ran))
		}
		total += ran
	}
	return total
}

// benchIdle charges each desktop with its VM and its share of all that the server uses.
func benchIdle() {
	server, stop := serve("")
	defer stop()
	const count, span = 20, 15 * time.Second
	var sessions []*carrel.Session
	for i := range count {
		sessions = append(sessions, must(server.Create(ctx, proto.CreateSession{})))
		must(sessions[i].Screenshot(ctx, proto.Shot{}))
	}
	time.Sleep(10 * time.Second)
	before := map[int]time.Duration{}
	for _, pid := range append(server.VMs(), server.PID()) {
		before[pid] = cpuTime(pid)
	}
	time.Sleep(span)
	percent := func(pid int) float64 { return 100 * float64(cpuTime(pid)-before[pid]) / float64(span) }
	var memory, cpu samples
	for _, pid := range server.VMs() {
		memory = append(memory, privateMB(pid)+privateMB(server.PID())/count)
		cpu = append(cpu, percent(pid)+percent(server.PID())/count)
	}
	bound("Each of 20 idle desktops: private memory, MiB", memory, 25)
	bound("Each of 20 idle desktops: % of a core", cpu, 2)
}

// benchDensity has many desktops run at once, and clicks in each.
func benchDensity() {
	server, stop := serve("")
	defer stop()
	const count = 300
	click := func(s *carrel.Session) { must(s.Act(ctx, carrel.Click(640, 400))) }
	sessions := []*carrel.Session{must(server.Create(ctx, proto.CreateSession{}))}
	click(sessions[0])
	var alone, among, memory samples
	for range 40 {
		alone.time(func() { click(sessions[0]) })
	}
	for len(sessions) < count {
		sessions = append(sessions, must(server.Create(ctx, proto.CreateSession{})))
		click(sessions[len(sessions)-1])
	}
	for _, s := range sessions {
		among.time(func() { click(s) })
	}
	for _, pid := range server.VMs() {
		memory = append(memory, privateMB(pid)+privateMB(server.PID())/count)
	}
	if len(memory) != count {
		panic(fmt.Sprint("only ", len(memory), " desktops run"))
	}
	compare("A click in each of 300 running desktops", among, "in the only one", alone, 0)
	bound("Each of those: private memory, MiB", memory, 25)
}

package process

import "github.com/carrel-vm/carrel/guest-agent/procfs"

// crowdedRunnable is how many threads must be waiting for a CPU before a new program would hardly get a turn.
const crowdedRunnable = 100

// load is what userGroup has in use.
type load struct {
	runnable, tasks uint64
	// memory leaves out cached files, once it is near enough to the limit for that to matter.
	memory uint64
}

func readLoad(l limits) load {
	now := load{
		runnable: procfs.Runnable(),
		tasks:    procfs.Number(userGroup+"/pids.current", ""),
		memory:   procfs.Number(userGroup+"/memory.current", ""),
	}
	if now.memory > l.crowdedMemory() {
		const stat = userGroup + "/memory.stat"
		cached := procfs.Number(stat, "\ninactive_file ") + procfs.Number(stat, "\nactive_file ")
		now.memory -= min(cached, now.memory)
	}
	return now
}

func (l limits) crowdedMemory() uint64 { return l.memory - l.memory/8 }

// crowded reports whether a new program in userGroup might find no process slot, memory or CPU time.
// Memory that a few programs fill is no crowd, since the kernel makes room by killing the largest.
func (l limits) crowded(now load) bool {
	manyFillMemory := now.tasks > l.tasks/16 && now.memory > l.crowdedMemory()
	return now.tasks > l.tasks/2 || manyFillMemory || now.runnable > crowdedRunnable
}

// rescueShare is how many tasks one child may have in rescueGroup. It is a part of those that are free, so that a
// second fork bomb leaves room too.
func (l limits) rescueShare(used uint64) uint64 {
	const least = 8
	free := l.rescueTasks - min(used, l.rescueTasks)
	return max(free/3, least)
}

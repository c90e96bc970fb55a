package process

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/carrel-vm/carrel/guest-agent/procfs"
)

const (
	// userGroup holds every program but the agent and the X server. Its limits keep memory, process slots
	// and CPU time for those two, whatever the rest do.
	userGroup = "/sys/fs/cgroup/user"
	// rescueGroup holds the programs that were started while userGroup was crowded, as by a fork bomb.
	// It has process slots and CPU time of its own, and can use the memory that userGroup cannot.
	rescueGroup = "/sys/fs/cgroup/rescue"
	ownOOMScore = "/proc/self/oom_score_adj"
)

// limits are those of userGroup, and rescueTasks that of rescueGroup.
type limits struct {
	memory, tasks, rescueTasks uint64
}

func limitsFor(totalMemory uint64) limits {
	reserve := min(48<<20+totalMemory/20, 256<<20)
	// The kernel's own limit is a thread for each 128 KiB of memory, and 32,768 in all.
	tasks := min(totalMemory/(256<<10), 24000)
	return limits{memory: totalMemory - reserve, tasks: tasks, rescueTasks: tasks / 8}
}

func setValue(path string, value any) error { return os.WriteFile(path, fmt.Append(nil, value), 0) }

func prepareGroups() (limits, error) {
	var info unix.Sysinfo_t
	if err := unix.Sysinfo(&info); err != nil {
		return limits{}, err
	}
	l := limitsFor(info.Totalram * uint64(info.Unit))
	// The limit on one user's processes counts across cgroups, so it must be above the sum of theirs.
	perUser := 2 * l.tasks
	return l, errors.Join(
		unix.Setrlimit(unix.RLIMIT_NPROC, &unix.Rlimit{Cur: perUser, Max: perUser}),
		setValue("/sys/fs/cgroup/cgroup.subtree_control", "+memory +pids +cpu"),
		// Listing thousands of processes at each kill would take longer than the kill.
		setValue("/proc/sys/vm/oom_dump_tasks", 0),
		makeGroup(userGroup, l.memory, l.tasks),
		makeGroup(rescueGroup, l.memory, l.rescueTasks),
		// With the memory controller, each child's cgroup counts its own kills.
		setValue(userGroup+"/cgroup.subtree_control", "+memory"),
		setValue(rescueGroup+"/cgroup.subtree_control", "+memory +pids +cpu"),
	)
}

func makeGroup(path string, memory, tasks uint64) error {
	return errors.Join(
		os.Mkdir(path, 0o755),
		setValue(path+"/memory.max", memory),
		setValue(path+"/pids.max", tasks),
		setValue(path+"/cpu.weight", 20),
	)
}

// group is the folder of one child's cgroup.
type group string

func (g group) kill() {
	_ = os.WriteFile(string(g)+"/cgroup.kill", []byte("1"), 0) // It is gone if it was empty.
}

func (g group) memoryKills() uint64 { return procfs.Number(string(g)+"/memory.events", "\noom_kill ") }

func (g group) populated() bool {
	events, _ := os.ReadFile(string(g) + "/cgroup.events")
	return bytes.Contains(events, []byte("populated 1"))
}

// oomScore is what a child's oom_score_adj is to be. It is lower for each later child in rescueGroup, so that the
// kernel kills the programs of userGroup first, and then the earlier ones here, one of which may be a second fork bomb.
func (g group) oomScore() int {
	if filepath.Dir(string(g)) != rescueGroup {
		return 0
	}
	entries, _ := os.ReadDir(rescueGroup) // Without it, the child is the first.
	earlier := slices.DeleteFunc(entries, func(e os.DirEntry) bool {
		return !group(rescueGroup + "/" + e.Name()).populated()
	})
	return -100 * min(len(earlier)+1, 9)
}

// groups makes and removes the children's cgroups. The Spawner's lock guards it.
type groups struct {
	limits limits
	next   int
	// retired groups have lost their first process, and stay for as long as they hold others.
	retired []group
}

// open makes a cgroup in which a new child has room, and returns it with a descriptor of its folder.
func (gs *groups) open() (group, int, error) {
	gs.next++
	parent := userGroup
	if gs.limits.crowded(readLoad(gs.limits)) {
		parent = rescueGroup
	}
	path := parent + "/" + strconv.Itoa(gs.next)
	if err := os.Mkdir(path, 0o755); err != nil {
		return "", 0, err
	}
	if parent == rescueGroup {
		// If this fails, the limit of rescueGroup still holds.
		_ = setValue(path+"/pids.max", gs.limits.rescueShare(procfs.Number(rescueGroup+"/pids.current", "")))
	}
	fd, err := unix.Open(path, unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	return group(path), fd, err
}

// retire removes a cgroup, or keeps it for later if it still has processes. It tries again only a few of the oldest
// each time, so that many lingering groups do not slow every exit.
func (gs *groups) retire(g group) {
	if g == "" {
		return
	}
	few := min(len(gs.retired), 2)
	tried := append(slices.Clone(gs.retired[:few]), g)
	gs.retired = gs.retired[few:]
	for _, g := range tried {
		if errors.Is(unix.Rmdir(string(g)), unix.EBUSY) {
			gs.retired = append(gs.retired, g)
		}
	}
}

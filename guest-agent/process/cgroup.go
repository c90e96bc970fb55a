package process

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"
)

// userGroup holds every program but the agent and the X server. Its limits keep memory, process slots
// and CPU time for those two, whatever the rest do.
const userGroup = "/sys/fs/cgroup/user"

func prepareGroups() error {
	var info unix.Sysinfo_t
	if err := unix.Sysinfo(&info); err != nil {
		return err
	}
	total := info.Totalram * uint64(info.Unit)
	reserve := min(48<<20+total/20, 256<<20)
	set := func(path string, value any) error { return os.WriteFile(path, fmt.Append(nil, value), 0) }
	return errors.Join(
		set("/sys/fs/cgroup/cgroup.subtree_control", "+memory +pids +cpu"),
		os.Mkdir(userGroup, 0o755),
		set(userGroup+"/memory.max", total-reserve),
		// The kernel's own limit is a thread for each 128 KiB of memory.
		set(userGroup+"/pids.max", min(total/(192<<10), 24000)),
		set(userGroup+"/cpu.weight", 20),
	)
}

// group is the folder of one child's cgroup.
type group string

func (g group) kill() {
	_ = os.WriteFile(string(g)+"/cgroup.kill", []byte("1"), 0) // It is gone if it was empty.
}

func (g group) populated() bool {
	events, _ := os.ReadFile(string(g) + "/cgroup.events")
	return bytes.Contains(events, []byte("populated 1"))
}

// groups makes and removes the children's cgroups. The Spawner's lock guards it.
type groups struct {
	next int
	// retired groups have lost their first process, and stay for as long as they hold others.
	retired []group
}

func (gs *groups) open() (group, int, error) {
	gs.next++
	path := userGroup + "/" + strconv.Itoa(gs.next)
	if err := os.Mkdir(path, 0o755); err != nil {
		return "", 0, err
	}
	fd, err := unix.Open(path, unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	return group(path), fd, err
}

// retire tries a few of the oldest each time, so that many lingering groups do not slow every exit.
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

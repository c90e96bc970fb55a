package capacity

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// Usage is the host's memory and disk, in MiB. Its memory is no more than the server's cgroups allow.
type Usage struct{ TotalMemory, FreeMemory, FreeDisk int }

// Measure reads the usage of this host, and of the file system that holds dir.
func Measure(dir string) (Usage, error) {
	usage, err := measureMemory("/")
	if err != nil {
		return Usage{}, err
	}
	var disk unix.Statfs_t
	if err := unix.Statfs(dir, &disk); err != nil {
		return Usage{}, fmt.Errorf("measure the disk of %s: %w", dir, err)
	}
	usage.FreeDisk = int(disk.Bavail * uint64(disk.Bsize) >> 20)
	return usage, nil
}

// measureMemory reads /proc and /sys under root.
func measureMemory(root string) (Usage, error) {
	usage, err := measureHost(filepath.Join(root, "proc"))
	if err != nil {
		return Usage{}, err
	}
	hostMB := usage.TotalMemory
	for _, group := range memoryGroups(root) {
		limit, err := strconv.Atoi(strings.TrimSpace(string(group.read(group.limit))))
		if err != nil || limit>>20 >= hostMB {
			continue // It has none.
		}
		used, _ := strconv.Atoi(strings.TrimSpace(string(group.read(group.used))))
		// The kernel drops cached files before it kills anything. Shared memory is not among them.
		stat := group.read("memory.stat")
		used -= figure(stat, group.statPrefix+"active_file") + figure(stat, group.statPrefix+"inactive_file")
		usage.TotalMemory = min(usage.TotalMemory, limit>>20)
		usage.FreeMemory = min(usage.FreeMemory, max(0, limit-used)>>20)
	}
	return usage, nil
}

// measureHost leaves cgroups out.
func measureHost(proc string) (Usage, error) {
	files, err := procfs.NewFS(proc)
	if err != nil {
		return Usage{}, err
	}
	info, err := files.Meminfo()
	if err != nil {
		return Usage{}, err
	}
	if info.MemTotal == nil || info.MemAvailable == nil {
		return Usage{}, errors.New("/proc/meminfo does not say how much memory is available")
	}
	return Usage{TotalMemory: int(*info.MemTotal >> 10), FreeMemory: int(*info.MemAvailable >> 10)}, nil
}

// figure is the number after a name at the start of a line, or 0.
func figure(text []byte, name string) int {
	for line := range strings.Lines(string(text)) {
		if rest, found := strings.CutPrefix(line, name+" "); found {
			number, _, _ := strings.Cut(strings.TrimSpace(rest), " ")
			value, _ := strconv.Atoi(number)
			return value
		}
	}
	return 0
}

// group is a memory cgroup's folder, with the names that its version gives things.
type group struct{ dir, limit, used, statPrefix string }

// read gives nothing for a file that the group lacks.
func (g group) read(name string) []byte {
	data, _ := os.ReadFile(filepath.Join(g.dir, name))
	return data
}

// memoryGroups lists this process's memory cgroup, and all those above it.
func memoryGroups(root string) (groups []group) {
	memberships, _ := os.ReadFile(filepath.Join(root, "proc/self/cgroup")) // Without cgroups there is none.
	for line := range strings.Lines(string(memberships)) {
		_, rest, _ := strings.Cut(strings.TrimSpace(line), ":")
		controllers, own, _ := strings.Cut(rest, ":")
		names := group{limit: "memory.max", used: "memory.current"}
		if slices.Contains(strings.Split(controllers, ","), "memory") {
			names = group{limit: "memory.limit_in_bytes", used: "memory.usage_in_bytes", statPrefix: "total_"}
		} else if controllers != "" {
			continue
		}
		for path := filepath.Join("/", own); ; path = filepath.Dir(path) {
			names.dir = filepath.Join(root, "sys/fs/cgroup", controllers, path)
			groups = append(groups, names)
			if path == "/" {
				break
			}
		}
	}
	return groups
}

package boot

import (
	"cmp"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	hostnameFile  = "/etc/hostname"
	hostsFile     = "/etc/hosts"
	machineIDFile = "/etc/machine-id"
	// maxNamesFile keeps a list of blocked hosts from slowing a fork.
	maxNamesFile = 1 << 20
)

// isGiven reports whether a name is one that Carrel gives. A regular expression would cost each create some
// milliseconds under emulation, where its code must first be translated.
func isGiven(name string) bool {
	id, hasID := strings.CutPrefix(name, "carrel-")
	return name == "carrel" || hasID && len(id) == 8 && strings.Trim(id, "0123456789abcdef") == ""
}

// isChosen reports whether a name is a user's choice, which stays. The kernel calls a machine with no name "(none)".
func isChosen(name string) bool { return name != "" && name != "(none)" && !isGiven(name) }

// setHostname names the machine, unless its user has.
func setHostname(given string) error {
	chosen := ""
	editFile(hostnameFile, func(content string) string {
		if name := firstName(content); isChosen(name) {
			chosen = name
			return content
		}
		return given + "\n"
	})
	editFile(hostsFile, func(content string) string { return withOwnHost(content, given) })
	var system unix.Utsname
	if err := unix.Uname(&system); err != nil {
		return err
	}
	if isChosen(unix.ByteSliceToString(system.Nodename[:])) {
		return nil
	}
	return unix.Sethostname([]byte(cmp.Or(chosen, given)))
}

// firstName reads /etc/hostname, which may have comments. It gives "" for a name that the kernel would refuse.
func firstName(content string) string {
	const maxName = 64
	for line := range strings.Lines(strings.TrimPrefix(content, "\ufeff")) {
		if name := strings.TrimSpace(line); name != "" && name[0] != '#' && len(name) <= maxName {
			return name
		}
	}
	return ""
}

// withOwnHost gives /etc/hosts the line by which a program looks up the machine's name, in place of an earlier one.
func withOwnHost(hosts, name string) string {
	const address = "127.0.1.1 "
	own := address + name
	lines := strings.Split(hosts, "\n")
	hasOwn := false
	for i, line := range lines {
		if earlier, found := strings.CutPrefix(line, address); found && isGiven(earlier) {
			lines[i], hasOwn = own, true
		}
	}
	if hasOwn {
		return strings.Join(lines, "\n")
	}
	if hosts != "" && !strings.HasSuffix(hosts, "\n") {
		hosts += "\n"
	}
	return hosts + own + "\n"
}

// editFile changes a file where it lies, which needs no room on a full disk. It ignores failure: whatever a user has
// done to /etc, the guest must run, or its files could not be got back. Every create waits for it, and bare system
// calls take 10 ms less than an os.File does under emulation.
func editFile(path string, edit func(content string) string) {
	fd, err := unix.Open(path, unix.O_RDWR|unix.O_CREAT|unix.O_NONBLOCK|unix.O_NOATIME|unix.O_CLOEXEC, 0o644)
	if err != nil {
		return
	}
	defer unix.Close(fd)
	var info unix.Stat_t
	if err := unix.Fstat(fd, &info); err != nil || info.Mode&unix.S_IFMT != unix.S_IFREG || info.Size > maxNamesFile {
		return
	}
	old := make([]byte, info.Size)
	if n, err := unix.Pread(fd, old, 0); err != nil || n != len(old) {
		return
	}
	edited := edit(string(old))
	if edited == string(old) {
		return
	}
	if n, _ := unix.Pwrite(fd, []byte(edited), 0); n == len(edited) && n < len(old) {
		_ = unix.Ftruncate(fd, int64(n))
	}
}

// linkBusID has D-Bus find the machine's id. It reads this file first, and apt leaves one of its own in an image.
func linkBusID() {
	const path = "/var/lib/dbus/machine-id"
	if info, err := os.Lstat(path); err != nil || !info.Mode().IsRegular() {
		return
	}
	if err := os.Remove(path); err == nil {
		_ = os.Symlink(machineIDFile, path) // Without it, D-Bus goes on to that file.
	}
}

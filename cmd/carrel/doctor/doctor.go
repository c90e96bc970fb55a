// Package doctor checks whether this machine can build images and run sessions, and says how to mend what is wrong.
package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/carrel-vm/carrel/capture/vp8"
	"github.com/carrel-vm/carrel/cmd/carrel/agentfile"
	"github.com/carrel-vm/carrel/desktop/capacity"
	"github.com/carrel-vm/carrel/desktop/config"
	"github.com/carrel-vm/carrel/desktop/storage/disk"
	"github.com/carrel-vm/carrel/desktop/vm"
	"github.com/carrel-vm/carrel/desktop/vm/drivers"
	"github.com/carrel-vm/carrel/desktop/vm/firecracker"
	"github.com/carrel-vm/carrel/desktop/vm/libvirt"
	"github.com/carrel-vm/carrel/desktop/vm/qemu"
	"github.com/carrel-vm/carrel/images"
	"github.com/carrel-vm/carrel/proto"
)

// Status is how a check came out.
type Status string

// The statuses. Carrel works despite a warning.
const (
	OK   Status = "ok"
	Warn Status = "warn"
	Fail Status = "fail"
)

// Finding is the result of one check.
type Finding struct {
	Status Status `json:"status"`
	Check  string `json:"check"`
	Detail string `json:"detail"`
}

func finding(check string, severity Status, detail string, err error) Finding {
	if err != nil {
		return Finding{severity, check, err.Error()}
	}
	return Finding{OK, check, detail}
}

// What building and running the desktop image takes.
const neededDiskMB, neededMemoryMB = 4 << 10, 2 << 10

// Examine runs every check. configErr is what reading the settings returned.
func Examine(ctx context.Context, settings config.Config, configErr error) []Finding {
	var findings []Finding
	add := func(check string, severity Status, detail string, err error) {
		findings = append(findings, finding(check, severity, detail, err))
	}
	add("configuration", Fail, "valid", configErr)
	namespaces := Fail
	if configErr == nil && settings.Fleet.Namespace != "" {
		// A node's pod has none by default, since its image brings the root file systems.
		namespaces = Warn
		findings = append(findings, examineFleet(ctx, settings.Fleet)...)
	}

	host := vm.Inspect()
	var emulated error
	if host.Accel != proto.AccelKVM {
		emulated = fmt.Errorf("no KVM, so software emulation (tcg), which is slow and is not a security boundary: %s",
			host.WhyEmulated)
	}
	add("acceleration", Warn, "KVM", emulated)
	findings = append(findings, examineDriver(ctx, settings, host)...)
	findings = append(findings, examineAgent(settings))
	path, err := disk.FindMkfs()
	add("mke2fs", Fail, path, err)
	findings = append(findings, examineBuildTool("mmdebstrap", "mmdebstrap"))
	findings = append(findings, examineBuildTool("tar2sqfs", "squashfs-tools-ng"))
	if _, err = os.Stat(images.Keyring); err != nil {
		err = errors.New("not installed, so Debian's packages cannot be verified; apt install debian-archive-keyring")
	}
	add("Debian's keys", Fail, images.Keyring, err)
	add("user namespaces", namespaces, "images can be built without root", checkNamespaces(ctx))
	add("video", Warn, "libvpx is built in", checkVideo())
	add("snapshots", Warn, "a VM's changed pages can be read directly", checkTracing())

	dir := existingPart(settings.Home)
	if err = unix.Access(dir, unix.W_OK); err != nil {
		err = fmt.Errorf("cannot write to %s: %w; set CARREL_HOME to another folder", dir, err)
	}
	add("state folder", Fail, settings.Home, err)
	usage, err := capacity.Measure(dir)
	add("disk", Warn, fmt.Sprintf("%d GiB free", usage.FreeDisk>>10),
		cmp.Or(err, atLeast(usage.FreeDisk, neededDiskMB)))
	add("memory", Warn, fmt.Sprintf("%d GiB free", usage.FreeMemory>>10),
		cmp.Or(err, atLeast(usage.FreeMemory, neededMemoryMB)))
	return findings
}

func examineBuildTool(program, debianPackage string) Finding {
	path, err := exec.LookPath(program)
	if err != nil {
		err = fmt.Errorf("not installed, so no image can be built; apt install %s", debianPackage)
	}
	return finding(program, Fail, path, err)
}

func examineAgent(settings config.Config) Finding {
	agent, err := agentfile.Find(settings)
	if agent.Source != "" {
		return finding("guest agent", Fail, "the server will build it from "+agent.Source, err)
	}
	return finding("guest agent", Fail, agent.Path, err)
}

func examineDriver(ctx context.Context, settings config.Config, host vm.Host) (findings []Finding) {
	name := cmp.Or(settings.Driver, "qemu")
	if name == firecracker.Name {
		findings = append(findings, Finding{Warn, name, firecracker.Caveat})
	}
	opened, err := drivers.Open(ctx, settings, host)
	if err != nil {
		return append(findings, Finding{Fail, name, err.Error()})
	}
	switch driver := opened.(type) {
	case *qemu.Driver:
		findings = append(findings, Finding{OK, name, driver.Version})
		if host.Accel != proto.AccelKVM && !driver.Host.EmulateAVX2 {
			findings = append(findings, Finding{Warn, "AVX2", "this QEMU emulates it wrongly, so guests have none, " +
				"and a program built for x86-64-v3 does not start; QEMU 8.2.7 and 9.0.3 have the fix"})
		}
		findings = append(findings, examineTracking())
		for _, layer := range driver.Jail.Layers() {
			status := Warn
			if layer.InForce {
				status = OK
			}
			findings = append(findings, Finding{status, "jail: " + layer.Name, layer.Detail})
		}
	case *firecracker.Driver:
		findings = append(findings, Finding{OK, name, driver.Version})
	case *libvirt.Driver:
		findings = append(
			findings,
			Finding{OK, name, driver.Version},
			Finding{Warn, "jail", "libvirt runs QEMU as the server's user, outside Carrel's jail"},
		)
	}
	return findings
}

func atLeast(haveMB, needMB int) error {
	if haveMB < needMB {
		return fmt.Errorf("%d MiB free, and the desktop image wants %d", haveMB, needMB)
	}
	return nil
}

// existingPart returns path, or if that does not exist its nearest parent that does.
func existingPart(path string) string {
	for {
		_, err := os.Stat(path)
		parent := filepath.Dir(path)
		if err == nil || parent == path {
			return path
		}
		path = parent
	}
}

func checkNamespaces(ctx context.Context) error {
	output, err := exec.CommandContext(ctx, "mmdebstrap", "--unshare-helper", "true").CombinedOutput()
	if errors.Is(err, exec.ErrNotFound) {
		return errors.New("not checked, since that takes mmdebstrap; apt install mmdebstrap uidmap")
	}
	if err != nil {
		cause := cmp.Or(strings.Join(strings.Fields(string(output)), " "), err.Error())
		return fmt.Errorf("mmdebstrap cannot make one (%s); "+
			"apt install uidmap, and give this user a range in /etc/subuid and /etc/subgid", cause)
	}
	return nil
}

func checkTracing() error {
	text, _ := os.ReadFile("/proc/sys/kernel/yama/ptrace_scope") // Without Yama there is no limit.
	if scope := strings.TrimSpace(string(text)); scope == "3" || scope == "2" && os.Geteuid() != 0 {
		return fmt.Errorf("kernel.yama.ptrace_scope is %s, so snapshots use QEMU's own save, "+
			"which is slower and shares no memory; 1 is enough", scope)
	}
	return nil
}

func examineTracking() Finding {
	err := qemu.CheckTracking()
	if err != nil {
		err = fmt.Errorf("each snapshot stops its guest to read all the pages that it has ever written: %w", err)
	}
	return finding("write tracking", Warn, "a snapshot reads only the pages written since the last one", err)
}

func checkVideo() error {
	if !vp8.Available {
		return vp8.ErrMissing
	}
	return nil
}

// Package vm says what Carrel needs of a hypervisor.
//
// A machine's memory is a shared, sealed file mapped privately, plus the pages that the machine has
// written. Its disk is a stack of frozen layers under one writable layer. A snapshot is therefore
// those pages, that layer and the state of the devices.
package vm

import (
	"context"
	"errors"
	"iter"
	"net"
	"os"
	"slices"
	"time"

	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

// PageSize is the unit of guest memory.
const PageSize = 4096

// Hardware is the machine that a guest sees. A snapshot records it, and loads only on the same.
type Hardware struct {
	proto.Shape
	Driver  string   `json:"driver"`
	Accel   string   `json:"accel"`
	Machine string   `json:"machine"`
	CPU     string   `json:"cpu"`
	Devices []string `json:"devices"`
	Stock
	// DeviceMB is its devices' own memory, whose pages follow RAM's in a snapshot.
	DeviceMB int `json:"device_mb,omitempty"`
	// VariablesMB is the room for UEFI's variables, which follows the disk in each of its layers. So they are kept
	// wherever the disk is.
	VariablesMB int `json:"variables_mb,omitempty"`
}

// SavedMB is the size of the memory that a snapshot describes.
func (h Hardware) SavedMB() int { return h.MemoryMB + h.DeviceMB }

// Spec describes a machine to start.
type Spec struct {
	// Dir is made for the machine, and removed with it. Required.
	Dir string
	// Hardware is required.
	Hardware Hardware
	// Memory is a memfd that RAM starts as. The machine never changes it. Optional: without it, zeros.
	Memory *os.File
	// Image is the read-only root file system, or for a stock guest the lowest layer of its disk. Required.
	Image string
	// Frozen are the disk's layers under the writable one, lowest first. Required.
	Frozen []string
	// Writable is an empty qcow2 layer, the size of the disk. Required.
	Writable string
	// DiskMB is the size of a stock guest's disk. Required for one.
	DiskMB int
	// Durable takes the guest's flushes to the host's disk. Optional: without it, they stop at the host's cache.
	Durable bool
}

// Boot says how to start a machine from cold. All fields are required, unless the guest is a stock one.
type Boot struct{ Kernel, Initramfs string }

// PageWriter takes pages of memory: data holds one for each number in pages.
type PageWriter func(pages []uint32, data []byte) error

// State is what a machine is loaded from. All fields are required.
type State struct {
	// Pages writes the pages that differ from the Spec's Memory.
	Pages func(PageWriter) error
	// Devices is a file that Capture wrote.
	Devices string
}

// ErrGone means that a folder holds no running machine.
var ErrGone = errors.New("the VM is not running")

// Driver starts machines. They outlive the process that started them.
type Driver interface {
	// Hardware is the machine that new templates of this shape get.
	Hardware(proto.Shape) Hardware
	// Boot starts a machine from cold.
	Boot(context.Context, Spec, Boot) (Machine, error)
	// Load starts a machine from a capture. It refuses hardware that it cannot provide.
	Load(context.Context, Spec, State) (Machine, error)
	// Adopt takes over the machine in dir and has it running, whatever it was in the middle of.
	Adopt(ctx context.Context, dir string) (Machine, error)
	// Reap ends whatever is in dir, and removes dir.
	Reap(dir string) error
}

// NIC carries a network card's Ethernet frames. One goroutine at a time may receive, and one send.
type NIC interface {
	// Receive returns the guest's next frame, which is valid until the next call.
	Receive() ([]byte, error)
	// Send gives the guest one frame, made of the parts.
	Send(parts ...[]byte) error
	Close() error
}

// Machine is a running VM. Its network card leads nowhere until someone calls Network.
type Machine interface {
	Snapshotter
	// Dial connects to the guest agent. The connection before it must have been closed.
	Dial(context.Context) (net.Conn, error)
	// Network connects to the network card. The NIC before it must have been closed.
	Network(context.Context) (NIC, error)
	// GrowDisk enlarges the disk and tells the guest's kernel.
	GrowDisk(ctx context.Context, bytes int64) error
	// Console is the latest output of the guest's console and of the hypervisor.
	Console() string
	// Done is closed once the machine has ended, for any reason.
	Done() <-chan struct{}
	// Detach lets go of the machine as it is, for a driver to adopt later.
	Detach()
	// Kill ends the machine, waits for that, and removes its folder. It can be called again.
	Kill()
}

// Staller is a Machine that stands still while the host's disk has no room for its guest's write.
type Staller interface {
	Stalled() bool
}

// Snapshotter is the part of a machine that snapshots use. Its methods are called one at a time.
type Snapshotter interface {
	// Capture freezes the writable layer and saves the machine as it is at one instant. If it fails,
	// the machine runs on, and Layers says whether the layer was frozen.
	Capture(context.Context, CaptureRequest) (*Capture, error)
	// Stop stops the guest's CPUs and its clock. Unlike the others, it may be called at any time.
	Stop(context.Context) error
	// Continue runs a machine that has been stopped.
	Continue(context.Context) error
	// Layers names the files of the disk, lowest first and the writable one last.
	Layers() []string
	// Rebase replaces a run of frozen layers, neither the lowest nor the highest, with one that reads the same.
	Rebase(ctx context.Context, run []string, merged string) error
}

// CaptureRequest says where a capture goes.
type CaptureRequest struct {
	// Writable is an empty layer to take the place of the one that is frozen. Required.
	Writable string
	// Devices is the file to write. Required.
	Devices string
	// Stay leaves the machine stopped. Optional.
	Stay bool
	// SinceLast says that the caller has kept this machine's last capture, so that pages which have not
	// been written since may be left out. Optional.
	SinceLast bool
	// Durable is the Spec's, for the new layer. Optional.
	Durable bool
	// CopyLimit is the most memory, in bytes, that a copy of the pages should take. Past it, and with Stay, a driver
	// that can leaves the pages InPlace. Optional: zero is no limit.
	CopyLimit int64
	// PageRecords let a driver leave out the pages that the guest has freed. Optional.
	PageRecords *guest.PageRecords
	// GiveBack lets it also return those pages to the host. The guest could then read the Spec's Memory in them. Optional.
	GiveBack bool
	// Ready must have succeeded before the machine has the new layer. A driver may call it beside its own
	// preparations. Optional.
	Ready func() error
}

// AwaitReady calls Ready, if there is one.
func (r CaptureRequest) AwaitReady() error {
	if r.Ready == nil {
		return nil
	}
	return r.Ready()
}

// Pages are some pages of memory: their numbers, in order, and their content.
type Pages struct {
	Numbers []uint32
	Data    []byte
}

// Runs yields where each run of consecutive pages starts in a list, and where it ends.
func Runs(pages []uint32) iter.Seq2[int, int] {
	return func(yield func(start, end int) bool) {
		for start, end := 0, 1; start < len(pages); end++ {
			if end < len(pages) && pages[end] == pages[end-1]+1 {
				continue
			}
			if !yield(start, end) {
				return
			}
			start = end
		}
	}
}

// Capture is a machine's memory at an instant.
type Capture struct {
	// Early were read while the guest ran, and Late, which take their place, while it was stopped.
	Early, Late Pages
	// InPlace is optional, and stands for both. It reads the pages from the machine, which stays stopped until Free.
	InPlace func(PageWriter) error
	// Device are pages of the devices' own memory, which follow the others. They are optional.
	Device Pages
	// Unused are those of the pages above that the guest has freed, in order. What they hold is of no account. Optional.
	Unused []uint32
	// Whole means that the driver could not reach the pages, and saved all memory with the devices.
	Whole bool
	// Frozen is how long the guest was stopped. It is known once Free has returned.
	Frozen time.Duration
	// Free releases the pages. It can be called again.
	Free func()
}

// Each visits, in order, the pages in use that may differ from the Spec's Memory or, with SinceLast, from the last
// capture.
func (c *Capture) Each(visitUsed func(number uint32, data []byte) error) error {
	visit := func(number uint32, data []byte) error {
		if _, isUnused := slices.BinarySearch(c.Unused, number); isUnused {
			return nil
		}
		return visitUsed(number, data)
	}
	visitAll := func(numbers []uint32, data []byte) error { return merge(Pages{}, Pages{numbers, data}, visit) }
	var err error
	if c.InPlace == nil {
		err = merge(c.Early, c.Late, visit)
	} else {
		err = c.InPlace(visitAll)
	}
	if err != nil {
		return err
	}
	return visitAll(c.Device.Numbers, c.Device.Data)
}

func merge(early, late Pages, visit func(number uint32, data []byte) error) error {
	next := func(p *Pages) (number uint32, data []byte) {
		number, data = p.Numbers[0], p.Data[:PageSize]
		p.Numbers, p.Data = p.Numbers[1:], p.Data[PageSize:]
		return number, data
	}
	for len(early.Numbers)+len(late.Numbers) > 0 {
		from := &late
		if len(late.Numbers) == 0 || len(early.Numbers) > 0 && early.Numbers[0] < late.Numbers[0] {
			from = &early
		} else if len(early.Numbers) > 0 && early.Numbers[0] == late.Numbers[0] {
			next(&early)
		}
		if err := visit(next(from)); err != nil {
			return err
		}
	}
	return nil
}

// Tracker is a Driver that can have the kernel note which pages a guest writes, if the host lets it.
type Tracker interface {
	TracksWrites() bool
}

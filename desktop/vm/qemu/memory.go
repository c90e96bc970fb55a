package qemu

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/carrel-vm/carrel/desktop/vm"
)

// memory is a guest's RAM, seen from outside QEMU's process.
type memory struct {
	pid     int
	address uintptr
	pages   int
}

func locateMemory(ctx context.Context, m *monitor, pid int) (memory, error) {
	// The first megabyte has holes for firmware, so ask about the address just above it.
	const probe = 1 << 20
	address, err := hostAddress(ctx, m, "ram", probe)
	if err != nil {
		return memory{}, err
	}
	var size struct {
		Bytes int `json:"base-memory"`
	}
	err = m.query(ctx, command{name: "query-memory-size-summary"}, &size)
	return memory{pid, address - probe, size.Bytes / vm.PageSize}, err
}

// hostAddress is where QEMU's process has an address of the guest's, which must lie in the region of that name.
func hostAddress(ctx context.Context, m *monitor, region string, guestAddress uint64) (uintptr, error) {
	var said string
	locate := command{"human-monitor-command", object{"command-line": fmt.Sprintf("gpa2hva %#x", guestAddress)}}
	if err := m.query(ctx, locate, &said); err != nil {
		return 0, err
	}
	_, text, _ := strings.Cut(strings.TrimSpace(said), "("+region+") is ")
	address, err := strconv.ParseUint(text, 0, 64)
	if err != nil {
		return 0, fmt.Errorf("find the guest's %s: QEMU said %q", region, said)
	}
	return uintptr(address), nil
}

// written lists the pages that are the process's own, not those of the file behind them.
func (m memory) written() ([]uint32, error) {
	pages, err := m.scan(scanUntracked)
	if errors.Is(err, unix.ENOTTY) {
		return m.readPagemap()
	}
	return pages, err
}

// scanKind says which of the process's own pages a scan lists. All but the first need tracking, and
// fail with EPERM without it. They mark what they list as seen.
type scanKind int

const (
	scanUntracked scanKind = iota
	scanAll
	// scanNew lists those written since they were last seen.
	scanNew
	scanNothing
)

// scan uses PAGEMAP_SCAN, from Linux 6.7, which skips what is not mapped.
func (m memory) scan(kind scanKind) ([]uint32, error) {
	const (
		pagemapScan                             = 0xc0606610
		isWritten, isFile, isPresent, isSwapped = 1 << 1, 1 << 2, 1 << 3, 1 << 4
		protect, needTracking                   = 1 << 0, 1 << 1
	)
	pagemap, err := m.openPagemap()
	if err != nil {
		return nil, err
	}
	defer pagemap.Close()
	type region struct{ start, end, _ uint64 }
	type scan struct {
		size, flags, start, end, walkEnd                uint64
		regions                                         *region
		count, maxPages, inverted, all, anyOf, returned uint64
	}
	regions := make([]region, 4096)
	base := uint64(m.address)
	arg := scan{
		size:     uint64(unsafe.Sizeof(scan{})),
		start:    base,
		end:      base + uint64(m.pages)*vm.PageSize,
		regions:  &regions[0],
		count:    uint64(len(regions)),
		inverted: isFile,
		all:      isFile,
		anyOf:    isPresent | isSwapped,
	}
	switch kind {
	case scanAll:
		arg.flags = protect | needTracking
	case scanNew:
		arg.flags, arg.all = protect|needTracking, isFile|isWritten
	case scanNothing:
		arg.flags = needTracking
		arg.end = base + vm.PageSize
		arg.inverted = 0
		arg.anyOf = 0
	}
	var pages []uint32
	for arg.start < arg.end {
		n, _, errno := unix.Syscall(unix.SYS_IOCTL, pagemap.Fd(), pagemapScan, uintptr(unsafe.Pointer(&arg)))
		if errno != 0 {
			return nil, errno
		}
		// Some kernels report a walk as ending before regions that they have returned.
		next := arg.walkEnd
		for _, r := range regions[:n] {
			for address := r.start; address < r.end; address += vm.PageSize {
				pages = append(pages, uint32((address-base)/vm.PageSize))
			}
			next = max(next, r.end)
		}
		arg.start = next
	}
	return pages, nil
}

func (m memory) openPagemap() (*os.File, error) {
	return os.Open(fmt.Sprintf("/proc/%d/pagemap", m.pid))
}

func (m memory) readPagemap() ([]uint32, error) {
	const isFile, isSwapped, isPresent = 1 << 61, 1 << 62, 1 << 63
	pagemap, err := m.openPagemap()
	if err != nil {
		return nil, err
	}
	defer pagemap.Close()
	var pages []uint32
	buf := make([]byte, 128<<10)
	for first := 0; first < m.pages; first += len(buf) / 8 {
		entries := buf[:min(len(buf), 8*(m.pages-first))]
		if _, err := pagemap.ReadAt(entries, 8*(int64(m.address/vm.PageSize)+int64(first))); err != nil {
			return nil, err
		}
		for i := 0; i < len(entries); i += 8 {
			if entry := binary.NativeEndian.Uint64(entries[i:]); entry&(isPresent|isSwapped) != 0 && entry&isFile == 0 {
				pages = append(pages, uint32(first+i/8))
			}
		}
	}
	return pages, nil
}

func (m memory) read(pages []uint32, data []byte) error {
	return m.transfer(unix.ProcessVMReadv, pages, data)
}

func (m memory) write(pages []uint32, data []byte) error {
	return m.transfer(unix.ProcessVMWritev, pages, data)
}

func (m memory) transfer(
	move func(int, []unix.Iovec, []unix.RemoteIovec, uint) (int, error),
	pages []uint32,
	data []byte,
) error {
	const maxRuns, maxBytes = 1024, 256 << 20
	runs := make([]unix.RemoteIovec, 0, min(len(pages), maxRuns))
	for len(pages) > 0 {
		size := 0
		runs = runs[:0]
		for ; len(pages) > 0 && len(runs) < maxRuns && size < maxBytes; pages, size = pages[1:], size+vm.PageSize {
			if int(pages[0]) >= m.pages {
				return fmt.Errorf("page %d is outside the guest's memory", pages[0])
			}
			address := m.address + uintptr(pages[0])*vm.PageSize
			if last := len(runs) - 1; last >= 0 && runs[last].Base+uintptr(runs[last].Len) == address {
				runs[last].Len += vm.PageSize
			} else {
				runs = append(runs, unix.RemoteIovec{Base: address, Len: vm.PageSize})
			}
		}
		if n, err := move(m.pid, []unix.Iovec{{Base: &data[:size][0], Len: uint64(size)}}, runs, 0); err != nil {
			return fmt.Errorf("reach the guest's memory: %w", err)
		} else if n < size {
			return fmt.Errorf("reach the guest's memory: %w", io.ErrUnexpectedEOF)
		}
		data = data[size:]
	}
	return nil
}

// reachable reports whether the host lets this process read QEMU's memory.
func (m memory) reachable() bool {
	return m.read([]uint32{0}, make([]byte, vm.PageSize)) == nil
}

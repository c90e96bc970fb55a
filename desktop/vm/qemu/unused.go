package qemu

import (
	"context"
	"encoding/binary"
	"math"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/carrel-vm/carrel/desktop/vm"
	"github.com/carrel-vm/carrel/proto/guest"
)

// A guest's kernel marks its free pages in its own memory. The guest is stopped while the marks are read, so no page can
// come into use between that and the capture. The marks are the guest's word: one that lies spoils only its own memory.

const (
	// blockPages is the size of the largest free block. A block starts at a multiple of its size.
	blockPages = 1024
	// The marks are read only for so many written pages in all, and in a block of the largest size.
	leastWritten, leastInBlock = 4096, 16
	// Below leastGiven pages, giving memory back is not worth keeping the guest stopped.
	leastGiven = 8192
	// highStart is where the guest has the memory that does not fit below its devices.
	highStart = 1 << 32
)

// findUnused lists, in order, those of some pages that the stopped guest has freed. If it cannot tell, it lists none.
func (c *capturing) findUnused(ctx context.Context, written []uint32) []uint32 {
	if c.PageRecords == nil || len(written) < leastWritten {
		return nil
	}
	ram := guestRAM{pages: uint64(c.memory.pages), lowPages: uint64(c.memory.pages), read: c.memory.read}
	const alwaysLow = 2 << 30 / vm.PageSize
	if ram.pages > alwaysLow {
		// It fails if there is no memory there.
		if address, err := hostAddress(ctx, c.monitor, "ram", highStart); err == nil {
			ram.lowPages = uint64(address-c.memory.address) / vm.PageSize
		}
	}
	slices.Sort(written)
	return ram.unusedAmong(slices.Compact(written), *c.PageRecords)
}

// guestRAM is a guest's memory. Its pages are numbered without a gap, and the guest's own numbers for them are *frames*.
type guestRAM struct {
	// The first lowPages are the guest's first frames, and the rest start at highStart.
	pages, lowPages uint64
	read            func(pages []uint32, data []byte) error
}

func (r guestRAM) frameOf(page uint64) uint64 {
	if page < r.lowPages {
		return page
	}
	return page - r.lowPages + highStart/vm.PageSize
}

func (r guestRAM) pageOf(frame uint64) (page uint64, isRAM bool) {
	if frame < highStart/vm.PageSize {
		return frame, frame < r.lowPages
	}
	page = frame - highStart/vm.PageSize + r.lowPages
	return page, page < r.pages
}

func (r guestRAM) unusedAmong(written []uint32, records guest.PageRecords) (unused []uint32) {
	const largestRecord = 256
	size := uint64(records.Size)
	lastField := max(uint64(records.TypeAt)+4, uint64(records.UsersAt)+4, uint64(records.OrderAt)+8)
	if size > largestRecord || lastField > size || size*blockPages%vm.PageSize != 0 {
		return nil
	}
	data := make([]byte, size*blockPages)
	for len(written) > 0 {
		first := written[0] - written[0]%blockPages
		count, _ := slices.BinarySearch(written, first+blockPages)
		inBlock := written[:count]
		written = written[count:]
		if count < leastInBlock || !r.readRecords(records, r.frameOf(uint64(first)), data) {
			continue
		}
		isFree := freeIn(data, records)
		for _, page := range inBlock {
			if isFree[page-first] {
				unused = append(unused, page)
			}
		}
	}
	return unused
}

// readRecords fills data with the records of a block, and reports whether it could.
func (r guestRAM) readRecords(records guest.PageRecords, firstFrame uint64, data []byte) bool {
	at := slices.IndexFunc(records.Spans, func(span guest.RecordSpan) bool {
		return firstFrame >= span.FirstPage && firstFrame-span.FirstPage+blockPages <= span.Pages
	})
	if at < 0 {
		return false
	}
	span := records.Spans[at]
	address := span.Address + (firstFrame-span.FirstPage)*uint64(records.Size)
	pages := make([]uint32, len(data)/vm.PageSize)
	for i := range pages {
		page, isRAM := r.pageOf(address/vm.PageSize + uint64(i))
		if !isRAM {
			return false
		}
		pages[i] = uint32(page)
	}
	return address%vm.PageSize == 0 && r.read(pages, data) == nil
}

// freeIn reads a block's records. A mark counts only if the records of all the pages that it covers agree, since the guest
// may have stopped halfway through making it.
func freeIn(data []byte, records guest.PageRecords) (isFree [blockPages]bool) {
	const noType, largestOrder = math.MaxUint32, 10
	recordOf := func(page int) []byte { return data[page*int(records.Size):] }
	isUnusedWith := func(page int, pageType uint32) bool {
		record := recordOf(page)
		return binary.LittleEndian.Uint32(record[records.TypeAt:]) == pageType &&
			binary.LittleEndian.Uint32(record[records.UsersAt:]) == 0
	}
	for first := 0; first < blockPages; {
		order := binary.LittleEndian.Uint64(recordOf(first)[records.OrderAt:])
		if !isUnusedWith(first, records.FreeType) || order > largestOrder || first%(1<<order) != 0 {
			first++
			continue
		}
		end, next := first+1<<order, first+1
		for next < end && isUnusedWith(next, noType) {
			next++
		}
		for page := first; next == end && page < end; page++ {
			isFree[page] = true
		}
		first = next
	}
	return isFree
}

// without removes some pages from a list. Both are in order.
func without(pages, removed []uint32) []uint32 {
	return slices.DeleteFunc(pages, func(page uint32) bool {
		_, found := slices.BinarySearch(removed, page)
		return found
	})
}

// giveBack has QEMU free its copies of pages that its stopped guest does not use, as far as it can be traced. They read as
// the base's from then on.
func (m memory) giveBack(unused []uint32) {
	const leastRun, mostRuns = 64, 512
	var calls []systemCall
	total := 0
	for start, end := range vm.Runs(unused) {
		if len(calls) == mostRuns {
			break
		}
		if count := end - start; count >= leastRun {
			address := uint64(m.address) + uint64(unused[start])*vm.PageSize
			calls = append(calls, systemCall{unix.SYS_MADVISE, [3]uint64{address, uint64(count) * vm.PageSize, unix.MADV_DONTNEED}})
			total += count
		}
	}
	if total >= leastGiven {
		_, _ = callInside(m.pid, calls...) // Then it keeps them until the next pause or restore.
	}
}

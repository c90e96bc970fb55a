// Package pagerecords finds the kernel's records of the pages of memory, by which the host leaves the free ones out of a
// snapshot. It reads what the kernel publishes for crash dumps: see Documentation/admin-guide/kdump/vmcoreinfo.rst.
package pagerecords

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"

	"github.com/carrel-vm/carrel/proto/guest"
)

const (
	pageSize = 4096
	// The kernel maps its records in large pages.
	largePageSize = 2 << 20
)

// Find reads the running kernel's.
func Find() (guest.PageRecords, error) {
	file, err := elf.Open("/proc/kcore")
	if err != nil {
		return guest.PageRecords{}, err
	}
	defer file.Close()
	return find(file.Progs)
}

// kernel is a kernel's memory, and its facts about itself.
type kernel struct {
	segments []*elf.Prog
	facts    map[string]string
	// err is the first failure to read either.
	err error
}

func find(segments []*elf.Prog) (guest.PageRecords, error) {
	k := &kernel{segments: segments, facts: map[string]string{}}
	k.readFacts()
	records := guest.PageRecords{
		Size:     uint32(k.number("SIZE(page)")),
		TypeAt:   uint32(k.number("OFFSET(page._mapcount)")),
		UsersAt:  uint32(k.number("OFFSET(page._refcount)")),
		OrderAt:  uint32(k.number("OFFSET(page.private)")),
		FreeType: uint32(k.number("NUMBER(PAGE_BUDDY_MAPCOUNT_VALUE)")),
	}
	first, top := k.symbol("vmemmap"), k.symbol("init_top_pgt")
	levels := 4 + int(k.number("NUMBER(pgtable_l5_enabled)"))
	if k.err != nil || records.Size == 0 || largePageSize%records.Size != 0 {
		return guest.PageRecords{}, errors.Join(errors.New("the kernel's records of pages are not of a known form"), k.err)
	}
	perPiece := uint64(largePageSize / records.Size)
	for page := uint64(0); page < k.endOfRAM()/pageSize; page += perPiece {
		address, isMapped := k.largePageAt(first+page*uint64(records.Size), top, levels)
		if isMapped {
			addSpan(&records, guest.RecordSpan{FirstPage: page, Pages: perPiece, Address: address})
		}
	}
	return records, k.err
}

func addSpan(records *guest.PageRecords, next guest.RecordSpan) {
	if count := len(records.Spans); count > 0 {
		last := &records.Spans[count-1]
		if last.FirstPage+last.Pages == next.FirstPage && last.Address+last.Pages*uint64(records.Size) == next.Address {
			last.Pages += next.Pages
			return
		}
	}
	if len(records.Spans) < guest.MaxRecordSpans {
		records.Spans = append(records.Spans, next)
	}
}

func (k *kernel) fail(err error) {
	if k.err == nil {
		k.err = err
	}
}

func (k *kernel) readFacts() {
	for _, segment := range k.segments {
		if segment.Type != elf.PT_NOTE {
			continue
		}
		notes, err := io.ReadAll(io.NewSectionReader(segment, 0, int64(segment.Filesz)))
		k.fail(err)
		_, text, _ := bytes.Cut(notes, []byte("OSRELEASE="))
		for line := range strings.Lines(string(text)) {
			name, value, _ := strings.Cut(strings.TrimSpace(line), "=")
			k.facts[name] = value
		}
	}
}

func (k *kernel) number(name string) int64 {
	n, err := strconv.ParseInt(k.facts[name], 10, 64)
	if err != nil {
		k.fail(fmt.Errorf("read %s: %w", name, err))
	}
	return n
}

func (k *kernel) symbol(name string) uint64 {
	address, err := strconv.ParseUint(k.facts["SYMBOL("+name+")"], 16, 64)
	if err != nil {
		k.fail(fmt.Errorf("read the address of %s: %w", name, err))
	}
	return address
}

func isRAM(segment *elf.Prog) bool {
	return segment.Type == elf.PT_LOAD && segment.Paddr != math.MaxUint64
}

func (k *kernel) endOfRAM() (end uint64) {
	for _, segment := range k.segments {
		if isRAM(segment) {
			end = max(end, segment.Paddr+segment.Memsz)
		}
	}
	return end
}

// physical translates an address in the kernel's own image.
func (k *kernel) physical(virtual uint64) uint64 {
	for _, segment := range k.segments {
		if isRAM(segment) && virtual-segment.Vaddr < segment.Memsz {
			return segment.Paddr + virtual - segment.Vaddr
		}
	}
	k.fail(fmt.Errorf("address %#x is not in RAM", virtual))
	return 0
}

func (k *kernel) wordAt(physical uint64) uint64 {
	for _, segment := range k.segments {
		if isRAM(segment) && physical-segment.Paddr < segment.Memsz {
			var word [8]byte
			_, err := segment.ReadAt(word[:], int64(physical-segment.Paddr))
			k.fail(err)
			return binary.LittleEndian.Uint64(word[:])
		}
	}
	k.fail(fmt.Errorf("physical address %#x is not in RAM", physical))
	return 0
}

// largePageAt walks the page tables, from the top one, to the large page that starts at a virtual address.
func (k *kernel) largePageAt(virtual, top uint64, levels int) (physical uint64, isMapped bool) {
	const present, large, addressBits = 1 << 0, 1 << 7, 0x000f_ffff_ffff_f000
	const largeLevel = 2
	table := k.physical(top)
	for level := levels; level >= largeLevel; level-- {
		index := virtual >> (12 + 9*(level-1)) % 512
		entry := k.wordAt(table + 8*index)
		if entry&present == 0 || (entry&large != 0) != (level == largeLevel) {
			return 0, false
		}
		table = entry & addressBits
	}
	return table &^ (largePageSize - 1), virtual%largePageSize == 0
}

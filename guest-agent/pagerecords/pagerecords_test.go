package pagerecords

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/proto/guest"
)

const facts = `OSRELEASE=6.12
SYMBOL(vmemmap)=ffffea0000000000
SYMBOL(init_top_pgt)=ffffffff81001000
SIZE(page)=64
OFFSET(page._refcount)=52
OFFSET(page._mapcount)=48
OFFSET(page.private)=40
NUMBER(PAGE_BUDDY_MAPCOUNT_VALUE)=-268435456
NUMBER(pgtable_l5_enabled)=0
`

// kernelWith has 512 MiB, and so four large pages of records. Its tables are in its pages 1 to 3.
func kernelWith(facts string, lastTable ...uint64) []*elf.Prog {
	ram := make([]byte, 4*pageSize)
	binary.LittleEndian.PutUint64(ram[pageSize+8*468:], 2*pageSize|1)
	binary.LittleEndian.PutUint64(ram[2*pageSize:], 3*pageSize|1)
	for i, entry := range lastTable {
		binary.LittleEndian.PutUint64(ram[3*pageSize+8*i:], entry)
	}
	note := elf.ProgHeader{Type: elf.PT_NOTE, Filesz: uint64(len(facts))}
	image := elf.ProgHeader{Type: elf.PT_LOAD, Vaddr: 0xffffffff81000000, Memsz: 512 << 20}
	return []*elf.Prog{{ProgHeader: note, ReaderAt: strings.NewReader(facts)}, {ProgHeader: image, ReaderAt: bytes.NewReader(ram)}}
}

func TestTheRecordsAreFoundThroughThePageTables(t *testing.T) {
	const large, small, noExecute = 1<<7 | 1, 1, 1 << 63
	records, err := find(kernelWith(facts, 8<<20|large|noExecute, 10<<20|large, 12<<20|small, 20<<20|large))
	require.NoError(t, err)
	require.Equal(t, guest.PageRecords{Size: 64, TypeAt: 48, UsersAt: 52, OrderAt: 40, FreeType: 0xf0000000, Spans: []guest.RecordSpan{
		{FirstPage: 0, Pages: 2 << 15, Address: 8 << 20},
		{FirstPage: 3 << 15, Pages: 1 << 15, Address: 20 << 20},
	}}, records)
}

func TestAKernelThatLacksAFactHasNoRecords(t *testing.T) {
	_, err := find(kernelWith(strings.Replace(facts, "page.private", "page.other", 1)))
	require.ErrorContains(t, err, "OFFSET(page.private)")
}

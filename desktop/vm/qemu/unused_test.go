package qemu

import (
	"encoding/binary"
	"math"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/carrel-vm/carrel/desktop/vm"
	"github.com/carrel-vm/carrel/proto/guest"
)

// markedRAM is 4 blocks of memory, of which the last two are high. Their records are in its first pages.
type markedRAM struct {
	guestRAM
	records guest.PageRecords
	data    []byte
}

func newMarkedRAM() *markedRAM {
	const size, half = 64, 2 * blockPages
	r := &markedRAM{data: make([]byte, 4*blockPages*vm.PageSize)}
	r.records = guest.PageRecords{Size: size, TypeAt: 48, UsersAt: 52, OrderAt: 40, FreeType: 0xf0000000, Spans: []guest.RecordSpan{
		{FirstPage: 0, Pages: half, Address: 0},
		{FirstPage: highStart / vm.PageSize, Pages: half, Address: half * size},
	}}
	r.guestRAM = guestRAM{pages: 2 * half, lowPages: half, read: func(pages []uint32, data []byte) error {
		for i, page := range pages {
			copy(data[i*vm.PageSize:][:vm.PageSize], r.data[page*vm.PageSize:])
		}
		return nil
	}}
	for page := range 2 * half {
		r.mark(page, math.MaxUint32, 1, 0)
	}
	return r
}

func (r *markedRAM) mark(page int, pageType, users uint32, order uint64) {
	record := r.data[page*64:]
	binary.LittleEndian.PutUint32(record[48:], pageType)
	binary.LittleEndian.PutUint32(record[52:], users)
	binary.LittleEndian.PutUint64(record[40:], order)
}

func (r *markedRAM) free(first, order int) {
	for page := first; page < first+1<<order; page++ {
		r.mark(page, math.MaxUint32, 0, 0)
	}
	r.mark(first, r.records.FreeType, 0, uint64(order))
}

func span(first, end int) (pages []uint32) {
	for page := first; page < end; page++ {
		pages = append(pages, uint32(page))
	}
	return pages
}

func TestOnlyThePagesOfWholeFreeBlocksAreUnused(t *testing.T) {
	r := newMarkedRAM()
	r.free(100, 0)
	r.free(104, 3)
	r.free(3*blockPages, 10)
	// One of this block's pages has a user, the next block is not aligned, and the last page is only in a CPU's list.
	r.free(256, 2)
	r.mark(258, math.MaxUint32, 1, 0)
	r.free(301, 1)
	r.mark(400, math.MaxUint32, 0, 0)
	want := append(append(span(100, 101), span(104, 112)...), span(3*blockPages, 4*blockPages)...)
	require.Equal(t, want, r.unusedAmong(span(0, 4*blockPages), r.records))
	require.Equal(t, span(104, 108), r.unusedAmong(append(span(50, 100), span(104, 108)...), r.records))
}

func TestAGuestsRecordsNeverLeadOutsideItsMemory(t *testing.T) {
	r := newMarkedRAM()
	r.free(0, 10)
	rapid.Check(t, func(t *rapid.T) {
		field := rapid.OneOf(rapid.Uint32Range(0, 300), rapid.Uint32())
		number := rapid.OneOf(rapid.SampledFrom([]uint64{0, vm.PageSize, highStart, math.MaxUint64 - 4095}), rapid.Uint64())
		records := guest.PageRecords{
			Size:     rapid.SampledFrom([]uint32{0, 8, 63, 64, 256, 1 << 31}).Draw(t, "size"),
			TypeAt:   field.Draw(t, "type"),
			UsersAt:  field.Draw(t, "users"),
			OrderAt:  field.Draw(t, "order"),
			FreeType: r.records.FreeType,
			Spans:    []guest.RecordSpan{{Pages: number.Draw(t, "pages"), Address: number.Draw(t, "address")}},
		}
		written := span(0, blockPages)
		require.Subset(t, written, r.unusedAmong(written, records))
	})
}

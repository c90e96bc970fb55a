package firecracker

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/sys/unix"

	"github.com/carrel-vm/carrel/desktop/vm"
)

// memory is what is known of a machine's pages, as they were when it started or was last captured.
type memory struct {
	sums []uint64
	// own are those that have ever differed from the Spec's Memory.
	own []bool
}

func newMemory(sizeMB int) *memory {
	pages := sizeMB << 20 / vm.PageSize
	return &memory{make([]uint64, pages), make([]bool, pages)}
}

var zeroSum = xxhash.Sum64(make([]byte, vm.PageSize))

// sumOf is 0 for a page of zeros.
func sumOf(page []byte) uint64 { return xxhash.Sum64(page) ^ zeroSum }

// writeMemory makes the file that Firecracker loads. base may be nil.
func (m *machine) writeMemory(base *os.File, pages func(vm.PageWriter) error) error {
	return m.create(memoryFile, func(file *os.File) error {
		if err := file.Truncate(int64(m.record.Pages) * vm.PageSize); err != nil {
			return err
		}
		put := func(first int, data []byte, own bool) error {
			if first+len(data)/vm.PageSize > m.record.Pages {
				return fmt.Errorf("page %d is outside the guest's memory", first)
			}
			for i := range len(data) / vm.PageSize {
				m.memory.sums[first+i] = sumOf(data[i*vm.PageSize:][:vm.PageSize])
				m.memory.own[first+i] = own
			}
			_, err := file.WriteAt(data, int64(first)*vm.PageSize)
			return err
		}
		if err := readData(base, func(first int, data []byte) error { return put(first, data, false) }); err != nil {
			return err
		}
		return pages(func(numbers []uint32, data []byte) (err error) {
			for i := 0; i < len(numbers) && err == nil; i++ {
				err = put(int(numbers[i]), data[i*vm.PageSize:][:vm.PageSize], true)
			}
			return err
		})
	})
}

// readData skips the holes of a file in RAM.
func readData(file *os.File, use func(firstPage int, data []byte) error) error {
	for at, buf := int64(0), make([]byte, 256<<10); file != nil; {
		var err error
		if at, err = unix.Seek(int(file.Fd()), at, unix.SEEK_DATA); errors.Is(err, unix.ENXIO) {
			break
		}
		if err != nil {
			return err
		}
		n, err := file.ReadAt(buf, at)
		if err == nil || errors.Is(err, io.EOF) {
			err = use(int(at/vm.PageSize), buf[:n])
		}
		at += int64(n)
		if err != nil {
			return err
		}
	}
	return nil
}

// changedPages reads the file that Firecracker has saved. The first capture of an adopted machine has every page.
func (m *machine) changedPages(sinceLast bool) (changed vm.Pages, err error) {
	file, err := m.open(memoryFile, os.O_RDONLY)
	if err != nil {
		return changed, err
	}
	defer file.Close()
	known := m.memory
	unknown := known == nil
	m.memory = nil
	if unknown {
		known = newMemory(m.record.Pages * vm.PageSize >> 20)
	}
	in, page := bufio.NewReaderSize(file, 1<<20), make([]byte, vm.PageSize)
	for n := range m.record.Pages {
		if _, err := io.ReadFull(in, page); err != nil {
			return changed, fmt.Errorf("read the saved memory: %w", err)
		}
		sum := sumOf(page)
		differs := unknown || sum != known.sums[n]
		if known.sums[n], known.own[n] = sum, known.own[n] || differs; differs || known.own[n] && !sinceLast {
			changed.Numbers = append(changed.Numbers, uint32(n))
			changed.Data = append(changed.Data, page...)
		}
	}
	m.memory = known
	return changed, nil
}

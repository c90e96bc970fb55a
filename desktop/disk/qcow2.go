package disk

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
)

// The part of qcow2 that Carrel's layers use, from QEMU's docs/interop/qcow2: version 3, 64 KiB
// clusters, 16-bit reference counts, and no compression, encryption, snapshots or backing file name.
// qemu-img would take longer to start than a snapshot takes, and cannot merge layers that do not name each other.
const (
	magic        = 0x514649fb
	clusterBits  = 16
	clusterSize  = 1 << clusterBits
	tableEntries = clusterSize / 8
	// MaxMB is the largest disk: its first-level table fills one cluster.
	MaxMB = tableEntries * tableEntries * clusterSize >> 20

	offsetMask     = 0x00fffffffffffe00
	flagZero       = 1
	flagCompressed = 1 << 62
	flagCopied     = 1 << 63
)

type header struct {
	Magic, Version                      uint32
	BackingOffset                       uint64
	BackingSize, ClusterBits            uint32
	Size                                uint64
	Encryption, L1Size                  uint32
	L1Offset, RefcountOffset            uint64
	RefcountClusters, Snapshots         uint32
	SnapshotsOffset                     uint64
	Incompatible, Compatible, Autoclear uint64
	RefcountOrder, Length               uint32
}

// Create writes an empty layer for a disk of size bytes.
func Create(path string, size int64) error {
	return write(context.Background(), path, uint64(size), nil)
}

// Merge writes one layer that reads as the given ones, lowest first, do together.
func Merge(ctx context.Context, path string, layers []string) error {
	var sources []*source
	for _, layer := range slices.Backward(layers) {
		file, err := os.Open(layer)
		if err != nil {
			return err
		}
		defer file.Close()
		s, err := openSource(file)
		if err != nil {
			return fmt.Errorf("read %s: %w", layer, err)
		}
		sources = append(sources, s)
	}
	return write(ctx, path, sources[0].size, sources)
}

type source struct {
	file *os.File
	size uint64
	l1   []uint64
}

func openSource(file *os.File) (*source, error) {
	var h header
	if err := binary.Read(file, binary.BigEndian, &h); err != nil {
		return nil, err
	}
	if h.Magic != magic || h.Version != 3 || h.ClusterBits != clusterBits || h.Encryption != 0 || h.Incompatible != 0 ||
		h.L1Size > tableEntries || h.Size > MaxMB<<20 {
		return nil, errors.New("it is not a sound qcow2 layer")
	}
	s := &source{file: file, size: h.Size}
	var err error
	s.l1, err = s.table(h.L1Offset, int(h.L1Size))
	return s, err
}

func (s *source) table(offset uint64, entries int) ([]uint64, error) {
	table := make([]uint64, entries)
	return table, binary.Read(io.NewSectionReader(s.file, int64(offset), clusterSize), binary.BigEndian, table)
}

// writer lays clusters out one after another.
type writer struct {
	file *os.File
	end  uint64
	buf  []byte
}

func (w *writer) add(data []byte) (offset uint64, err error) {
	offset, w.end = w.end, w.end+clusterSize
	_, err = w.file.WriteAt(data, int64(offset))
	return offset, err
}

func (w *writer) addTable(table []uint64) (uint64, error) {
	data, _ := binary.Append(nil, binary.BigEndian, table) // Numbers always encode.
	return w.add(data)
}

func write(ctx context.Context, path string, size uint64, sources []*source) (err error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	w := &writer{file: file, end: clusterSize}
	const span = tableEntries * clusterSize
	l1 := make([]uint64, (size+span-1)/span)
	for i := range l1 {
		if l1[i], err = w.mergeTable(ctx, sources, i); err != nil {
			return err
		}
	}
	h := header{Magic: magic, Version: 3, ClusterBits: clusterBits, Size: size, L1Size: uint32(len(l1)), RefcountClusters: 1, RefcountOrder: 4, Length: 104}
	if h.L1Offset, err = w.addTable(l1); err != nil {
		return err
	}
	if h.RefcountOffset, err = w.addRefcounts(); err != nil {
		return err
	}
	return errors.Join(binary.Write(file, binary.BigEndian, h), file.Truncate(int64(w.end)))
}

// mergeTable copies the clusters of one second-level table, each from the highest layer that has it.
func (w *writer) mergeTable(ctx context.Context, sources []*source, index int) (l1Entry uint64, err error) {
	var merged []uint64
	for _, s := range sources {
		if index >= len(s.l1) || s.l1[index]&offsetMask == 0 {
			continue
		}
		table, err := s.table(s.l1[index]&offsetMask, tableEntries)
		if err != nil {
			return 0, err
		}
		if merged == nil {
			merged, w.buf = make([]uint64, tableEntries), make([]byte, clusterSize)
		}
		for i, entry := range table {
			if merged[i] == 0 {
				if merged[i], err = w.copyCluster(s, entry); err != nil {
					return 0, err
				}
			}
		}
	}
	if merged == nil {
		return 0, nil
	}
	offset, err := w.addTable(merged)
	return offset | flagCopied, errors.Join(err, ctx.Err())
}

func (w *writer) copyCluster(s *source, entry uint64) (uint64, error) {
	switch {
	case entry&flagCompressed != 0:
		return 0, errors.New("a disk layer has a compressed cluster")
	case entry&flagZero != 0:
		return flagZero, nil
	case entry&offsetMask == 0:
		return 0, nil
	}
	// A file may end inside its last cluster, and the rest then reads as zeros.
	n, err := s.file.ReadAt(w.buf, int64(entry&offsetMask))
	if err != nil && !errors.Is(err, io.EOF) {
		return 0, err
	}
	offset, err := w.add(w.buf[:n])
	return offset | flagCopied, err
}

// addRefcounts ends the file with the tables that count each of its clusters once, themselves included.
func (w *writer) addRefcounts() (tableOffset uint64, err error) {
	const perBlock = clusterSize / 2
	blocks, clusters := 1, int(w.end/clusterSize)+1
	for blocks*perBlock < clusters+blocks {
		blocks++
	}
	clusters += blocks
	table := make([]uint64, blocks)
	for i := range table {
		if table[i], err = w.add(slices.Repeat([]byte{0, 1}, min(perBlock, clusters-i*perBlock))); err != nil {
			return 0, err
		}
	}
	return w.addTable(table)
}

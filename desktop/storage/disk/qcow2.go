package disk

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// The part of qcow2 that Carrel's layers use, from QEMU's docs/interop/qcow2: version 3, 64 KiB
// clusters, 16-bit reference counts, and no compression, encryption, snapshots or backing file name.
// qemu-img would take longer to start than a snapshot takes, and cannot merge layers that do not name each other.
const (
	magic        = 0x514649fb
	clusterBits  = 16
	clusterSize  = 1 << clusterBits
	tableEntries = clusterSize / 8
	tableSpan    = tableEntries * clusterSize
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
	return write(context.Background(), path, uint64(size), nil, nil)
}

// CreateWith is Create for a layer that has some data at an offset.
func CreateWith(path string, size, offset int64, data []byte) error {
	fd, err := unix.MemfdCreate("carrel", unix.MFD_CLOEXEC)
	if err != nil {
		return err
	}
	raw := os.NewFile(uintptr(fd), "layer")
	defer raw.Close()
	if _, err := raw.WriteAt(data, offset); err != nil {
		return err
	}
	if err := raw.Truncate(size); err != nil {
		return err
	}
	return Difference(context.Background(), path, raw, nil)
}

// HasData reports whether any of some layers has the cluster at an offset.
func HasData(layers []string, offset int64) (bool, error) {
	from, err := openStack(layers)
	if err != nil {
		return false, err
	}
	defer from.close()
	data, err := from.read(int(offset/tableSpan), int(offset%tableSpan/clusterSize), make([]byte, clusterSize))
	return data != nil, err
}

// Merge writes one layer that reads as the given ones, lowest first, do together.
func Merge(ctx context.Context, path string, layers []string) error {
	from, err := openStack(layers)
	if err != nil {
		return err
	}
	defer from.close()
	return write(ctx, path, from[0].size, from, nil)
}

// writer lays clusters out one after another.
type writer struct {
	file *os.File
	end  uint64
	buf  []byte
	// needless, which is optional, says that a cluster can be left out.
	needless func(index, i int, data []byte) (bool, error)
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

func write(
	ctx context.Context,
	path string,
	size uint64,
	from stack,
	needless func(index, i int, data []byte) (bool, error),
) (err error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	w := &writer{file: file, end: clusterSize, needless: needless}
	l1 := make([]uint64, (size+tableSpan-1)/tableSpan)
	for i := range l1 {
		if l1[i], err = w.mergeTable(ctx, from, i); err != nil {
			return err
		}
	}
	h := header{
		Magic:            magic,
		Version:          3,
		ClusterBits:      clusterBits,
		Size:             size,
		L1Size:           uint32(len(l1)),
		RefcountClusters: 1,
		RefcountOrder:    4,
		Length:           104,
	}
	if h.L1Offset, err = w.addTable(l1); err != nil {
		return err
	}
	if h.RefcountOffset, err = w.addRefcounts(); err != nil {
		return err
	}
	return errors.Join(binary.Write(file, binary.BigEndian, h), file.Truncate(int64(w.end)))
}

// mergeTable copies the clusters of one second-level table, each from the highest layer that has it.
func (w *writer) mergeTable(ctx context.Context, from stack, index int) (l1Entry uint64, err error) {
	if has, err := from.has(index); !has || err != nil {
		return 0, err
	}
	if w.buf == nil {
		w.buf = make([]byte, clusterSize)
	}
	merged := make([]uint64, tableEntries)
	for i := range merged {
		if merged[i], err = w.copyCluster(from, index, i); err != nil {
			return 0, err
		}
	}
	offset, err := w.addTable(merged)
	return offset | flagCopied, errors.Join(err, ctx.Err())
}

func (w *writer) copyCluster(from stack, index, i int) (uint64, error) {
	data, err := from.read(index, i, w.buf)
	skip := data == nil
	if !skip && err == nil && w.needless != nil {
		skip, err = w.needless(index, i, data)
	}
	if skip || err != nil {
		return 0, err
	}
	if bytes.Equal(data, zeros) {
		return flagZero, nil
	}
	offset, err := w.add(data)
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

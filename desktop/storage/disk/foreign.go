package disk

import (
	"bytes"
	"encoding/binary"
	"io"
	"os"

	"github.com/carrel-vm/carrel/proto"
)

// Kind is what a file's first bytes say that it is.
type Kind string

// The kinds that can be imported. Any other is the name of a format that must be converted first.
const (
	Unknown Kind = ""
	QCOW2   Kind = "qcow2"
	Raw     Kind = "raw"
)

// Zip is an archive, as disks are often published in.
const Zip Kind = "zip"

// SniffBytes is how many bytes Sniff needs.
const SniffBytes = 512

// Sniff knows a raw disk by the mark that ends its boot sector, which a disk with GPT has too.
func Sniff(head []byte) Kind {
	marks := map[Kind]string{
		QCOW2:  "QFI\xfb",
		"vmdk": "KDMV",
		"vhdx": "vhdxfile",
		"vpc":  "conectix",
		"vdi":  "<<< ",
		"qed":  "QED\x00",
		Zip:    "PK\x03\x04",
	}
	for kind, mark := range marks {
		if bytes.HasPrefix(head, []byte(mark)) {
			return kind
		}
	}
	switch {
	case bytes.HasPrefix(head, []byte("# Disk DescriptorFile")):
		return "vmdk"
	case bytes.HasPrefix(head, []byte{0x1f, 0x8b}), bytes.HasPrefix(head, []byte{0x28, 0xb5, 0x2f, 0xfd}):
		// Compressed bytes can be anything.
	case len(head) >= SniffBytes && head[510] == 0x55 && head[511] == 0xaa:
		return Raw
	}
	return Unknown
}

// Inspect checks a qcow2 file that someone else wrote, and gives the size of its disk. It refuses one that would have a
// hypervisor open another file.
func Inspect(path string) (sizeMB int, err error) {
	file, err := os.Open(path)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	const dataFile, compression, extendedEntries = 4, 8, 16
	var h header
	if binary.Read(file, binary.BigEndian, &h) != nil {
		return 0, errShort
	}
	if h.Version == 2 {
		h.Incompatible = 0
	}
	switch {
	case h.Magic != magic || h.Version < 2 || h.Version > 3 || h.ClusterBits < 9 || h.ClusterBits > 21 || h.Size == 0:
		return 0, refuse("is not qcow2 of version 2 or 3")
	case h.BackingOffset != 0:
		return 0, refuse("names a backing file, and no other file of the host may be opened for it; " +
			"flatten it with qemu-img convert -O qcow2")
	case h.Incompatible&dataFile != 0:
		return 0, refuse("keeps its data in another file, which may not be opened for it; " +
			"flatten it with qemu-img convert -O qcow2")
	case h.Encryption != 0:
		return 0, refuse("is encrypted; decrypt it with qemu-img convert")
	case h.Incompatible&^(compression|extendedEntries) != 0:
		return 0, refuse("was not closed cleanly, or has unknown features; try qemu-img check -r all")
	case h.Size > MaxMB<<20 || h.L1Size > 4<<20:
		return 0, refuse("is too large")
	}
	return int((h.Size + 1<<20 - 1) >> 20), checkWhole(file, h, h.Incompatible&extendedEntries != 0)
}

func refuse(why string) error { return proto.Errorf(proto.Invalid, "the disk %s", why) }

var errShort = refuse("is cut short")

// checkWhole looks for a cluster past the end of the file, which a hypervisor would read as zeros.
func checkWhole(file *os.File, h header, extended bool) error {
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	l1, err := readTable(file, h.L1Offset, int(h.L1Size))
	if err != nil {
		return errShort
	}
	room := size >> h.ClusterBits
	for _, entry := range l1 {
		if entry&offsetMask == 0 {
			continue
		}
		room--
		if room < 0 {
			return refuse("lists more tables than it has room for")
		}
		table, err := readTable(file, entry&offsetMask, 1<<h.ClusterBits/8)
		if err != nil {
			return errShort
		}
		for i, entry := range table {
			offset := entry & offsetMask
			if entry&flagCompressed != 0 {
				offset = entry & (1<<(70-h.ClusterBits) - 1)
			}
			if (!extended || i%2 == 0) && offset >= uint64(size) {
				return errShort
			}
		}
	}
	return nil
}

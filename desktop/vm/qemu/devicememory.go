package qemu

import (
	"context"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/carrel-vm/carrel/desktop/vm"
	"github.com/carrel-vm/carrel/proto"
)

// QEMU's save of the devices leaves out their memory. A stock guest needs two parts of that: the video card's, and the
// BIOS, which QEMU does not fill in a machine that it loads, and which the guest runs when it restarts. A snapshot has
// them as pages that follow RAM's.
const (
	videoPages  = 32 << 20 / vm.PageSize
	biosPages   = 256 << 10 / vm.PageSize
	biosAddress = 1<<32 - biosPages*vm.PageSize
	deviceMB    = 33
)

// region is a device's memory, and the number of its first page in a snapshot.
type region struct {
	memory
	first uint32
}

// deviceRegions finds them in a stopped machine. It leaves out a video card that the firmware has yet to give an address.
func (m *machine) deviceRegions(ctx context.Context) ([]region, error) {
	var regions []region
	add := func(name string, address uint64, offset, pages int) error {
		found, err := hostAddress(ctx, m.monitor, name, address)
		regions = append(regions, region{memory{m.process.PID, found, pages}, uint32(m.memory.pages + offset)})
		return err
	}
	video, err := m.videoAddress(ctx)
	if err == nil && video >= 0 {
		err = add("vga.vram", uint64(video), 0, videoPages)
	}
	if err == nil && m.stock.Firmware == proto.FirmwareBIOS {
		err = add("pc.bios", biosAddress, videoPages, biosPages)
	}
	return regions, err
}

// videoAddress is where the guest has put the video card's memory, or -1.
func (m *machine) videoAddress(ctx context.Context) (int64, error) {
	var buses []struct {
		Devices []struct {
			ID      string `json:"qdev_id"`
			Regions []struct {
				Address int64 `json:"address"`
			} `json:"regions"`
		} `json:"devices"`
	}
	if err := m.monitor.query(ctx, command{name: "query-pci"}, &buses); err != nil {
		return 0, err
	}
	for _, bus := range buses {
		for _, device := range bus.Devices {
			if device.ID == "video" && len(device.Regions) > 0 {
				return device.Regions[0].Address, nil
			}
		}
	}
	return 0, errors.New("the VM has no video card")
}

// readDevices copies the pages of the devices' memory that have ever been written.
func (m *machine) readDevices(ctx context.Context) (all vm.Pages, _ error) {
	regions, err := m.deviceRegions(ctx)
	if err != nil {
		return all, err
	}
	for _, r := range regions {
		pages, err := r.written()
		if err != nil {
			return all, err
		}
		start := len(all.Data)
		all.Data = append(all.Data, make([]byte, len(pages)*vm.PageSize)...)
		if err := r.read(pages, all.Data[start:]); err != nil {
			return all, err
		}
		for _, page := range pages {
			all.Numbers = append(all.Numbers, r.first+page)
		}
	}
	return all, nil
}

// writeRAM gives a writer of RAM's pages, which sets those of devices aside. They have no address until the devices
// have been loaded.
func (m *machine) writeRAM(aside *vm.Pages) vm.PageWriter {
	return func(pages []uint32, data []byte) error {
		for start, end := 0, 0; end <= len(pages); end++ {
			if end < len(pages) && int(pages[end]) < m.memory.pages {
				continue
			}
			if err := m.memory.write(pages[start:end], data[start*vm.PageSize:]); err != nil {
				return err
			}
			if end < len(pages) {
				aside.Numbers = append(aside.Numbers, pages[end])
				aside.Data = append(aside.Data, data[end*vm.PageSize:][:vm.PageSize]...)
			}
			start = end + 1
		}
		return nil
	}
}

// writeDeviceMemory fills it from the base, which is optional, and then with the pages that differ from that.
func (m *machine) writeDeviceMemory(ctx context.Context, base *os.File, differing vm.Pages) error {
	regions, err := m.deviceRegions(ctx)
	if err != nil {
		return err
	}
	for _, r := range regions {
		if base != nil {
			if err := r.fillFrom(base); err != nil {
				return fmt.Errorf("read a device's memory from the base: %w", err)
			}
		}
		for i, page := range differing.Numbers {
			if page < r.first || page >= r.first+uint32(r.pages) {
				continue
			}
			if err := r.write([]uint32{page - r.first}, differing.Data[i*vm.PageSize:]); err != nil {
				return err
			}
		}
	}
	return nil
}

// fillFrom passes over the base's holes, so that they take no memory in the machine either.
func (r region) fillFrom(base *os.File) error {
	chunk := make([]byte, 1<<20)
	start := int64(r.first) * vm.PageSize
	end := start + int64(r.pages)*vm.PageSize
	for at := start; ; {
		from, err := unix.Seek(int(base.Fd()), at, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) || from >= end {
			return nil
		}
		if err != nil {
			return err
		}
		hole, err := unix.Seek(int(base.Fd()), from, unix.SEEK_HOLE)
		if err != nil {
			return err
		}
		data := chunk[:min(hole, end, from+int64(len(chunk)))-from]
		if _, err := base.ReadAt(data, from); err != nil {
			return err
		}
		pages := make([]uint32, len(data)/vm.PageSize)
		for i := range pages {
			pages[i] = uint32((from-start)/vm.PageSize) + uint32(i)
		}
		if err := r.write(pages, data); err != nil {
			return err
		}
		at = from + int64(len(data))
	}
}

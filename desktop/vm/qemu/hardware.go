package qemu

import (
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/carrel-vm/carrel/desktop/vm"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

// devices is the hardware of new templates. Snapshots record the list and are loaded with their own,
// so a line may be replaced only if the old one stays acceptable to checkHardware.
var devices = []string{
	"vmgenid,guid=auto",
	"isa-serial,chardev=console",
	"virtio-blk-pci,id=image,addr=2,disable-legacy=on",
	"virtio-blk-pci,id=disk,addr=3,disable-legacy=on",
	"virtio-serial-pci,addr=4,disable-legacy=on,max_ports=2",
	"virtserialport,nr=1,chardev=agent,name=" + guest.PortName,
	"virtio-net-pci,id=net,addr=5,disable-legacy=on,romfile=,mac=" + vm.MAC,
}

// translationCacheMB bounds an emulated guest's translated code. Only what is used takes memory. QEMU drops it all when
// it is full, and a browser's first page needs most of a GiB.
func translationCacheMB(h vm.Hardware) int {
	const least, most = 256, 1024
	return min(max(h.MemoryMB/2, least), most)
}

func (d *Driver) checkHardware(h vm.Hardware) error {
	ours, err := d.Hardware(h.Shape), error(nil)
	if h.Firmware != "" {
		ours, err = d.StockHardware(h.Shape, h.Stock)
	}
	return errors.Join(d.Host.Nearest(ours, h).Provides(h), err)
}

func arguments(spec vm.Spec, stacked stacking, memoryPath string, given *handover) []string {
	h := spec.Hardware
	accel := h.Accel
	if accel == proto.AccelEmulation {
		accel += ",tb-size=" + strconv.Itoa(translationCacheMB(h))
	}
	memory := fmt.Sprintf("memory-backend-ram,id=ram,size=%dM", h.MemoryMB)
	if memoryPath != "" {
		memory = fmt.Sprintf("memory-backend-file,id=ram,size=%dM,share=off,mem-path=%s", h.MemoryMB, memoryPath)
	}
	args := []string{
		"-nodefaults", "-no-user-config", "-display", "none", "-S",
		"-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny",
		"-machine", h.Machine + ",sata=off,smbus=off,usb=off,vmport=off,smm=off,mem-merge=off,memory-backend=ram",
		"-accel", accel, "-cpu", h.CPUOption(), "-smp", strconv.Itoa(h.CPUs),
		"-m", strconv.Itoa(h.MemoryMB), "-object", memory,
		"-qmp", "chardev:monitor",
		// After a load, QEMU would have the guest tell the network's switches where it is. There are none.
		"-global", "migration.announce-rounds=0",
		"-blockdev", encode(layerNode(spec.Image, given.paths[spec.Image], "")),
	}
	for _, name := range sockets {
		if name == networkSocket {
			netdev := fmt.Sprintf("stream,id=%s,server=on,addr.type=fd,addr.str=%d", name, given.sockets[name])
			args = append(args, "-netdev", netdev)
		} else {
			args = append(args, "-chardev", fmt.Sprintf("socket,id=%s,fd=%d,server=on,wait=off", name, given.sockets[name]))
		}
	}
	isStock, below := h.Firmware != "", ""
	if isStock {
		below = spec.Image
	}
	for _, layer := range spec.Frozen {
		args = append(args, "-blockdev", encode(layerNode(layer, given.paths[layer], below)))
		below = layer
	}
	if stacked == awaitLayers {
		below = ""
	}
	args = append(args, "-blockdev", encode(writableNode(spec.Writable, given.paths[spec.Writable], below, spec.Durable)))
	disk := nodeName(spec.Writable)
	if isStock {
		args, disk = append(args, stockArguments(spec, given)...), diskNode
	} else {
		args = append(args, "-no-reboot")
	}
	for _, device := range h.Devices {
		args = append(args, "-device", device+connections(device, spec, disk))
	}
	return args
}

// connections are the options that join a device to this machine's files and sockets.
func connections(device string, spec vm.Spec, disk string) string {
	switch h := spec.Hardware; {
	case strings.Contains(device, ",id=image,"):
		return ",drive=" + nodeName(spec.Image)
	case strings.Contains(device, ",id=net,"):
		return ",netdev=" + networkSocket
	case strings.Contains(device, ",id=disk,"):
		// When the host's disk is full the guest waits, and does not see its own disk fail.
		return ",werror=enospc,drive=" + disk
	case strings.Contains(device, ",id=video,") && h.MonitorWidth > 0:
		return fmt.Sprintf(",xres=%d,yres=%d", h.MonitorWidth, h.MonitorHeight)
	}
	return ""
}

// nodeName is a layer's name inside QEMU. A later server reads the disk's layers back from these.
func nodeName(path string) string { return "l" + filepath.Base(path) }

// layerNode describes the frozen layer at path, which QEMU knows as opens. It always names the layer below,
// so that QEMU never follows a name in a file's header.
func layerNode(path, opens, below string) object {
	node := object{
		"driver":    "raw",
		"node-name": nodeName(path),
		"read-only": true,
		"discard":   "unmap",
		"cache":     object{"no-flush": true},
		"file":      object{"driver": "file", "node-name": "f" + filepath.Base(path), "filename": opens, "locking": "off"},
	}
	if filepath.Ext(path) == ".qcow2" {
		node["driver"], node["backing"] = "qcow2", nil
		if below != "" {
			node["backing"] = nodeName(below)
		}
	}
	return node
}

// writableNode is layerNode for the layer that the guest writes. A durable one is also flushed each time
// that the guest is stopped.
func writableNode(path, opens, below string, durable bool) object {
	node := layerNode(path, opens, below)
	node["read-only"], node["cache"] = false, object{"no-flush": !durable}
	return node
}

func encode(v any) string {
	data, err := json.Marshal(v)
	if err != nil {
		panic(err) // Only a channel or a function cannot be encoded.
	}
	return string(data)
}

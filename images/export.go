package images

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/carrel-vm/carrel/images/oci"
	"github.com/carrel-vm/carrel/proto"
)

// An exported image is a container image that any registry takes: each layer has one file, the root or a layer of the
// disk, and a label has the record.
const (
	recordLabel  = "carrel.image"
	exportedRoot = "carrel/root.squashfs"
)

func exportedDisk(i int) string { return fmt.Sprintf("carrel/disk-%d.qcow2", i) }

// Export writes an image in the format of docker save.
func (l *Library) Export(ctx context.Context, image Image, to io.Writer) error {
	var files []oci.File
	if image.Firmware == "" {
		root, err := l.BuildRoot(ctx, image, func(string) {})
		if err != nil {
			return err
		}
		files = append(files, oci.File{Name: exportedRoot, From: root})
	}
	for i, path := range l.DiskPaths(image) {
		files = append(files, oci.File{Name: exportedDisk(i), From: path})
	}
	image.Source = nil // It means nothing elsewhere.
	label, err := json.Marshal(recordOf(image))
	if err != nil {
		return err
	}
	tag := "carrel/" + strings.ToLower(image.Name) + ":latest"
	return oci.Write(to, tag, map[string]string{recordLabel: string(label)}, files)
}

// adopt stores the files of an exported image. They take keys from their content, so that no record can put them in
// another's place. The caller reads the disk's size from them.
func (l *Library) adopt(ctx context.Context, name string, source *oci.Image, limits proto.Limits) (Image, error) {
	image, err := Decode([]byte(source.Labels[recordLabel]), name)
	if err == nil {
		err = image.check(limits)
	}
	if err != nil {
		return Image{}, proto.Errorf(proto.Invalid, "its label %s: %v", recordLabel, err)
	}
	image.Source = nil // No record from elsewhere can make an image a session's.
	extract := func(member string) func(string) error {
		return func(path string) error {
			content, err := source.Open(member)
			if err != nil {
				return err
			}
			file, err := os.Create(path)
			if err != nil {
				return err
			}
			_, err = io.Copy(file, content)
			return errors.Join(err, file.Close())
		}
	}
	image.Name = name
	image.Root = Root{}
	image.RootStamp = ""
	image.DiskMB = 0
	if image.Firmware == "" {
		image.Root, err = l.AddRoot(ctx, extract(exportedRoot))
	}
	for i := 0; i < len(image.Disk) && err == nil; i++ {
		image.Disk[i], err = l.AddDisk(ctx, extract(exportedDisk(i)))
	}
	return image, err
}

// check holds a record from elsewhere to what a recipe could have made.
func (i Image) check(limits proto.Limits) error {
	r := Recipe{
		Init:     i.Init,
		Env:      i.Env,
		Files:    i.Files,
		Screen:   i.Screen,
		Services: i.Services,
		Warm:     i.Warm,
		Open:     i.Open,
		Preload:  i.Preload,
	}
	switch {
	case i.Screen == nil && (len(i.Warm)+len(i.Open) > 0 || i.Firmware != ""):
		return errors.New("it lacks a screen")
	case i.Firmware != "" && (!slices.Contains(proto.Firmwares, i.Firmware) || len(i.Disk) == 0):
		return errors.New("it has an unknown firmware, or no disk for it")
	}
	return errors.Join(CheckHooks(i.Hooks), r.check(limits))
}

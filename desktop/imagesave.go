package desktop

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/desktop/storage/disk"
	"github.com/carrel-vm/carrel/desktop/storage/snapshot"
	"github.com/carrel-vm/carrel/images"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

// copierShape is the size of the VMs that copy a disk's files.
var copierShape = proto.Shape{CPUs: 1, MemoryMB: 256}

// SaveImage makes an image, in the session's tenant, of its files as they are now. The session runs on.
func (h *Handle) SaveImage(ctx context.Context, request proto.SaveImage, progress images.Progress) (proto.Image, error) {
	s, op := h.session, h.op(ops.ImageSave, args{"env": request.Env, "whole_disk": request.WholeDisk})
	// The image has all the session's files.
	op.facts.Paths, op.facts.Deep, op.refusal = []string{"/"}, true, h.who.Check(ops.FilePack)
	hardware := s.record().Stacks.Hardware
	return h.makeImage(ctx, op, request.Name, hardware.Shape, progress, func() (images.Image, error) {
		if hardware.Firmware != "" && !request.WholeDisk {
			return images.Image{}, proto.Errorf(proto.Unsupported,
				"a stock guest's disk can only be saved whole, with what was deleted on it; ask for that with whole_disk (--whole-disk)")
		}
		progress("saving the session's disk")
		m, hold, err := s.syncedState(ctx)
		if err != nil {
			return images.Image{}, err
		}
		defer hold.Release()
		image := h.svc.settingsOf(m)
		image.Source = &images.Source{Session: s.id, At: time.Now().UTC()}
		image.Description = cmp.Or(request.Description, fmt.Sprintf("saved from a session of %s", m.Image))
		if request.Env {
			image.Env = merged(image.Env, m.Env)
		}
		if err := h.svc.storeFiles(ctx, &image, m.Content, request.WholeDisk, progress); err != nil {
			return image, err
		}
		return image, nil
	})
}

// syncedState captures the session with all its writes on its disk.
func (s *session) syncedState(ctx context.Context) (m *snapshot.Manifest, hold *snapshot.Hold, err error) {
	inst, done, err := s.use(ctx)
	if err != nil {
		return nil, nil, err
	}
	defer done()
	if err := inst.agent.Sync(ctx); err != nil {
		return nil, nil, err
	}
	err = s.locked(ctx, func() (err error) { m, hold, err = s.present(ctx); return err })
	return m, hold, err
}

// settingsOf describes the image that a manifest would be, without its root and its disk.
func (s *Service) settingsOf(m *snapshot.Manifest) images.Image {
	// Its files are on the disk by now, and may have been changed there.
	from, _ := s.library.For(tenantOf(m)).Get(m.Image) // Without it there are no programs to open.
	image := images.Image{
		Env: m.Start.Env, Services: m.Start.Services, User: m.Start.User, Init: m.Start.Init, DiskMB: m.DiskMB, Firmware: m.Hardware.Firmware,
		Preload: from.Preload, Entrypoint: from.Entrypoint, EntrypointAs: from.EntrypointAs,
	}
	if m.Start.Screen.Width > 0 {
		image.Screen, image.Warm, image.Open = new(images.Screen(m.Start.Screen)), from.Warm, from.Open
	}
	return image
}

// storeFiles puts the root and the disk of held content in the library, as those of an image.
func (s *Service) storeFiles(ctx context.Context, image *images.Image, content snapshot.Content, whole bool, progress images.Progress) (err error) {
	if err := s.layers.Verify(append([]snapshot.Layer{content.Root}, content.Disk...)); err != nil {
		return err
	}
	var key string
	root := func(path string) error { return snapshot.LinkOrCopy(s.layers.Path(content.Root.ID), path) }
	if image.Firmware == "" {
		image.Root, err = s.library.AddRoot(ctx, root)
	} else {
		key, err = s.library.AddDisk(ctx, root)
		image.Disk = []string{key}
	}
	if err != nil {
		return fmt.Errorf("store the root: %w", err)
	}
	key, err = s.library.AddDisk(ctx, func(path string) error {
		if whole {
			return disk.Merge(ctx, path, s.layers.Paths(content.Disk))
		}
		return s.copyFiles(ctx, content, path, progress)
	})
	if err != nil {
		return fmt.Errorf("store the disk: %w", err)
	}
	image.Disk = append(image.Disk, key)
	return nil
}

// copyFiles writes at target a new disk with the files of held content. The old disk has what was deleted in its free
// blocks, its inodes and its journal, and only a file system that never held that is sure to be without it.
// One VM reads the files and another writes them, so the host parses neither disk, nor what passes between the two.
func (s *Service) copyFiles(ctx context.Context, content snapshot.Content, target string, progress images.Progress) error {
	packed, err := os.Create(filepath.Join(filepath.Dir(target), "packed"))
	if err != nil {
		return err
	}
	defer packed.Close()
	// The file needs no name, and without one a crash leaves nothing of it.
	if err := os.Remove(packed.Name()); err != nil {
		return err
	}
	if err := acquire(ctx, s.templates.booting); err != nil {
		return err
	}
	defer func() { <-s.templates.booting }()
	content.Hardware = s.Driver.Hardware(copierShape)
	progress("reading its files")
	if err := s.packDisk(ctx, content, packed); err != nil {
		return fmt.Errorf("read the session's files: %w", err)
	}
	if _, err := packed.Seek(0, io.SeekStart); err != nil {
		return err
	}
	progress("writing them to a new disk")
	if err := s.unpackDisk(ctx, content, packed, target); err != nil {
		return fmt.Errorf("write the session's files to a new disk: %w", err)
	}
	return nil
}

func (s *Service) packDisk(ctx context.Context, content snapshot.Content, to io.Writer) error {
	inst, err := s.boot(ctx, content, guest.Hello{})
	if err != nil {
		return err
	}
	defer inst.end("the disk has been read")
	// Twice the disk leaves room for each file's whole path.
	return inst.agent.PackDisk(ctx, to, 2*int64(content.DiskMB)<<20)
}

// unpackDisk gives the new disk the size of the content's.
func (s *Service) unpackDisk(ctx context.Context, content snapshot.Content, packed io.Reader, target string) error {
	hold := s.layers.Hold()
	defer hold.Release()
	empty, err := s.oneLayer(hold, snapshot.KindBase, func(path string) error { return disk.Format(ctx, path) })
	if err != nil {
		return err
	}
	diskMB := content.DiskMB
	content.Disk, content.DiskMB = empty, disk.BaseMB
	inst, err := s.boot(ctx, content, guest.Hello{})
	if err != nil {
		return err
	}
	defer inst.end("the disk has been written")
	if _, err := inst.growAndGreet(ctx, guest.Hello{}, diskMB, proto.ClockHost); err != nil {
		return err
	}
	if err := inst.agent.UnpackDisk(ctx, packed); err != nil {
		return err
	}
	// A driver may write the last of the disk only as its machine ends.
	inst.machine.Kill()
	return disk.Merge(ctx, target, s.layers.Paths(inst.stacks.frozen("").Disk))
}

package desktop

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/fleet/objstore"
	"github.com/carrel-vm/carrel/images"
	"github.com/carrel-vm/carrel/proto"
)

// inheritImage notes that an enrolled session takes on the data of the session that its image was saved from.
func (s *Service) inheritImage(ctx context.Context, tenant, heir string, image images.Image) error {
	if image.Source == nil {
		return nil
	}
	if err := s.inherit(ctx, heir, image.Source.Session, image.Source.At); err != nil {
		return err
	}
	// A purge removes an image before it looks for the heirs, so one that has missed this heir is noticed here.
	_, err := s.library.For(tenant).Get(image.Name)
	return err
}

// checkNotErased refuses to name an image whose data a purge has reached while it was being made.
func (s *Service) checkNotErased(image images.Image, isNewlySaved bool) error {
	if image.Source == nil {
		return nil
	}
	erased := slices.ContainsFunc(s.library.DiskPaths(image), func(path string) bool {
		_, err := os.Stat(path)
		return err != nil
	})
	if isNewlySaved {
		_, err := s.ring.Key(image.Source.Session)
		erased = erased || err != nil
	}
	if !erased {
		return nil
	}
	err := proto.Errorf(proto.Conflict, "what image %s is made from has been removed meanwhile", proto.Quote(image.Name))
	_, eraseErr := s.eraseImage(image)
	return errors.Join(err, eraseErr)
}

// eraseImage deletes this server's files and pooled VMs of a saved image that has no name, unless another image has
// them too. It returns the library's paths for them, in which a template's is the start of its folder's.
func (s *Service) eraseImage(gone images.Image) ([]string, error) {
	remaining, err := s.library.All()
	if err != nil {
		return nil, fmt.Errorf("erase image %s: %w", gone.Name, err)
	}
	key := gone.Key()
	if slices.ContainsFunc(remaining, func(image images.Image) bool { return image.Key() == key }) {
		return nil, nil
	}
	paths, err := s.library.Erase(gone, remaining)
	err = errors.Join(err, s.templates.remove(func(template string) bool { return strings.HasPrefix(template, key+"-") }))
	for s.pool.discard(func(w warm) bool { return strings.HasPrefix(w.key, key) }) {
		continue
	}
	return append(paths, filepath.Join(s.templates.dir, key)), err
}

// savedImages lists the tenant's images that have a session's disk, and that chosen accepts.
func (p *purging) savedImages(chosen func(images.Source) bool) (found []images.Image) {
	library := p.svc.library.For(p.receipt.Tenant)
	for _, name := range library.Names() {
		// One that cannot be read names no session.
		if image, err := library.Get(name); err == nil && image.Source != nil && chosen(*image.Source) {
			found = append(found, image)
		}
	}
	return found
}

// removeImages removes the images that were saved from some sessions, and those built on them.
func (p *purging) removeImages(ctx context.Context, sessions map[string]bool) error {
	for _, image := range p.savedImages(func(source images.Source) bool { return sessions[source.Session] }) {
		op := operation{tenant: p.receipt.Tenant, kind: ops.ImageRemove, partOfAllowed: true, args: args{"image": image.Name, "reason": "purge"}}
		if err := p.pass(ctx, op, func() error { return p.removeImage(ctx, image) }); err != nil {
			return fmt.Errorf("remove image %s: %w; purge again to finish", image.Name, err)
		}
		p.receipt.Images = append(p.receipt.Images, image.Name)
	}
	return nil
}

func (p *purging) removeImage(ctx context.Context, image images.Image) error {
	svc := p.svc
	p.note(svc.templates.layersOf(image))
	if err := svc.put(ctx, imageKind, imageKey(p.receipt.Tenant, image.Name), nil, time.Time{}); err != nil {
		return err
	}
	paths, err := svc.eraseImage(image)
	if err != nil || svc.fleet == nil {
		return err
	}
	err = svc.fleet.bucket.Prune(ctx, objstore.ManifestFolder+imageFolder, func(item objstore.Item) bool {
		return slices.ContainsFunc(paths, func(path string) bool {
			return strings.HasPrefix(imageFolder+item.Name, svc.fleet.imageParcel(path))
		})
	})
	return errors.Join(err, svc.fleet.bucket.Sweep(ctx))
}

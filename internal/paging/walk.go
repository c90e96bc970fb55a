package paging

import (
	"cmp"

	"github.com/carrel-vm/carrel/proto"
)

// maxWalked bounds the entries of a walk.
const maxWalked = 100_000

// Lister gives a page of a folder.
type Lister func(folder string, page Page) (proto.FileList, error)

// WalkFiles visits what is below a folder, to so many levels, each folder before its contents. It follows no link. The
// first level is 1.
func WalkFiles(listFolder Lister, path string, levels int, visit func(file proto.File, level int)) error {
	room := maxWalked
	var walk func(folder string, level int) error
	walk = func(folder string, level int) error {
		for after, more := "", true; more; {
			list, err := listFolder(folder, Page{After: after})
			if level > 1 && proto.CodeOf(err) == proto.NotFound {
				return nil // It has been removed since it was listed.
			}
			if err != nil {
				return err
			}
			room -= max(1, len(list.Files))
			if room < 0 {
				return proto.Errorf(proto.TooLarge,
					"%s has more than the limit of %d entries below it", proto.Quote(path), maxWalked)
			}
			for _, file := range list.Files {
				visit(file, level)
				if file.Type != proto.TypeFolder || level >= levels {
					continue
				}
				if err := walk(cmp.Or(string(file.PathBytes), file.Path), level+1); err != nil {
					return err
				}
			}
			after, more = list.Next, list.Next != ""
		}
		return nil
	}
	return walk(path, 1)
}

package images

import (
	"archive/tar"
	"bufio"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"strings"

	"github.com/carrel-vm/carrel/proto"
)

// Folder is files that a client has sent for a build. They stay in their tar archive, and are never unpacked on the host.
type Folder struct {
	file *os.File
	// recipeName is left out of what is copied, so that an edit of the recipe does not undo the cache.
	recipeName string
}

// ReceiveFolder stores an archive until the folder is closed.
func (l *Library) ReceiveFolder(archive io.Reader, limits proto.Limits) (*Folder, error) {
	dir, err := l.Scratch()
	if err != nil {
		return nil, err
	}
	// The file needs no name, and without one a crash leaves nothing of it.
	defer os.RemoveAll(dir)
	file, err := os.CreateTemp(dir, "")
	if err != nil {
		return nil, err
	}
	if err := copyBounded(file, archive, limits); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &Folder{file: file}, nil
}

func copyBounded(to io.Writer, from io.Reader, limits proto.Limits) error {
	most := int64(limits.ImageMB) << 20
	size, err := io.Copy(to, io.LimitReader(from, most+1))
	if err == nil && size > most {
		return proto.Errorf(proto.TooLarge, "the files are past the limit of %d MiB, which limits.image_mb sets", limits.ImageMB)
	}
	return err
}

// Close frees the folder's room.
func (f *Folder) Close() error { return f.file.Close() }

// each visits the entries, whose names it has cleaned.
func (f *Folder) each(visit func(header *tar.Header, content io.Reader) error) error {
	const whole = 1 << 62
	archive := tar.NewReader(io.NewSectionReader(f.file, 0, whole))
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return proto.Errorf(proto.Invalid, "the files are not a whole, uncompressed tar archive: %v", err)
		}
		header.Name = path.Clean(header.Name)
		if err := visit(header, archive); err != nil {
			return err
		}
	}
}

// ReadRecipe gives the text of a file at the folder's top.
func (f *Folder) ReadRecipe(name string) (text string, err error) {
	found := false
	f.recipeName = path.Clean(name)
	err = f.each(func(header *tar.Header, content io.Reader) error {
		if header.Name != f.recipeName || found {
			return nil
		}
		found = true
		// Whoever parses it refuses one that is too long.
		data, err := io.ReadAll(io.LimitReader(content, proto.MaxDocumentBytes+1))
		text = string(data)
		return err
	})
	if err == nil && !found {
		err = proto.Errorf(proto.Invalid, "the archive has no recipe named %s", proto.Quote(name))
	}
	return text, err
}

// Archive is files for a step to unpack. Its JSON is all that decides the result.
type Archive struct {
	// To is the folder that they go in.
	To string
	// Digest is of their names, kinds, modes and content. Their times are left out, which each checkout changes.
	Digest string

	folder *Folder
	// rename gives an entry's name in To, or "" to leave it out.
	rename func(string) string
}

// part is the archive of one of the folder's files or folders, at a path in the guest.
func (f *Folder) part(source, to string) (*Archive, error) {
	found, isFolder := source == ".", source == "."
	err := f.each(func(header *tar.Header, _ io.Reader) error {
		isBelow := strings.HasPrefix(header.Name, source+"/")
		found = found || isBelow || header.Name == source
		isFolder = isFolder || isBelow || header.Name == source && header.Typeflag == tar.TypeDir
		return nil
	})
	if err != nil {
		return nil, err
	}
	if !found {
		return nil, fmt.Errorf("there is no %s beside the recipe", proto.Quote(source))
	}
	a := &Archive{To: path.Clean(to), folder: f}
	switch {
	case source == ".":
		a.rename = func(name string) string { return name }
	case isFolder:
		a.rename = func(name string) string {
			if below, isBelow := strings.CutPrefix(name, source+"/"); isBelow {
				return below
			}
			return ""
		}
	default:
		if strings.HasSuffix(to, "/") {
			to += path.Base(source)
		}
		a.To = path.Dir(to)
		a.rename = func(name string) string { return map[string]string{source: path.Base(to)}[name] }
	}
	return a, a.takeDigest()
}

func (a *Archive) each(visit func(header *tar.Header, content io.Reader) error) error {
	return a.folder.each(func(header *tar.Header, content io.Reader) error {
		isRecipe := header.Name == a.folder.recipeName
		if header.Name = a.rename(header.Name); header.Name == "" || header.Name == "." || isRecipe {
			return nil
		}
		if header.Typeflag == tar.TypeLink {
			header.Linkname = a.rename(path.Clean(header.Linkname))
		}
		return visit(header, content)
	})
}

func (a *Archive) takeDigest() error {
	hash := sha256.New()
	err := a.each(func(header *tar.Header, content io.Reader) error {
		fmt.Fprintf(hash, "%q %c %o %q %d\n", header.Name, header.Typeflag, header.Mode, header.Linkname, header.Size)
		_, err := io.Copy(hash, content)
		return err
	})
	a.Digest = fmt.Sprintf("%x", hash.Sum(nil))
	return err
}

// Write writes the files as a tar archive.
func (a *Archive) Write(to io.Writer) error {
	buffered := bufio.NewWriterSize(to, 128<<10)
	archive := tar.NewWriter(buffered)
	err := a.each(func(header *tar.Header, content io.Reader) error {
		header.Format = tar.FormatGNU
		header.PAXRecords, header.Xattrs = nil, nil //nolint:staticcheck // The reader fills in both.
		if header.Typeflag == tar.TypeXGlobalHeader {
			return nil
		}
		if err := archive.WriteHeader(header); err != nil {
			return err
		}
		_, err := io.Copy(archive, content)
		return err
	})
	if err != nil {
		return err
	}
	return errors.Join(archive.Close(), buffered.Flush())
}

// SetFolder gives a recipe the files that it copies. folder may be nil.
func (r *Recipe) SetFolder(folder *Folder) { r.folder = folder }

func addCopies(image *Image, r *Recipe) error {
	for i, item := range r.Copy {
		if r.folder == nil {
			return r.source.At(errors.New("copy needs the recipe's folder, which carrel image build sends"), "copy", i)
		}
		archive, err := r.folder.part(item.Source(), item.To)
		if err != nil {
			return r.source.At(err, "copy", i)
		}
		title := fmt.Sprintf("line %d: copying %s", r.source.Line("copy", i), proto.Quote(item.From))
		image.addStep(Step{Title: title, Archive: archive})
	}
	return nil
}

package images

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"

	"github.com/carrel-vm/carrel/proto"
)

// The versions of a stored image's JSON. An image takes the lowest that has all its parts, so that no Carrel that would
// ignore one reads it.
const (
	plainFormat = 1
	diskFormat  = 2
	initFormat  = 3
)

type record struct {
	Format int `json:"format"`
	Image
}

func recordOf(image Image) record {
	if image.Init != "" || image.Ready != nil {
		return record{initFormat, image}
	}
	if len(image.Disk) > 0 {
		return record{diskFormat, image}
	}
	return record{plainFormat, image}
}

func writeRecord(path string, image Image) error {
	data, err := Encode(image)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return renameio.WriteFile(path, data, 0o600)
}

func readRecord(path, name string) (Image, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return Image{}, err
	}
	return Decode(data, name)
}

// Decode reads what Encode gave. name is for its errors.
func Decode(data []byte, name string) (Image, error) {
	var stored record
	if err := proto.DecodeForeign(data, &stored); err != nil {
		return Image{}, fmt.Errorf("image %q is damaged; build it again: %w", name, err)
	}
	if stored.Format < plainFormat || stored.Format > initFormat {
		return Image{}, proto.Errorf(proto.Unsupported,
			"image %q has format %d, and this Carrel reads up to format %d; upgrade Carrel",
			name, stored.Format, initFormat)
	}
	return stored.Image, nil
}

// Encode gives an image in the form that it is stored in.
func Encode(image Image) ([]byte, error) { return json.MarshalIndent(recordOf(image), "", "  ") }

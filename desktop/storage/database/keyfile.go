package database

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/google/renameio/v2"
)

// KeyFile reads a secret that has a file to itself. If there is no such file, it makes one with fresh.
func KeyFile(path string, fresh func() string) (string, error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		data = []byte(fresh() + "\n")
		err = renameio.WriteFile(path, data, 0o600)
	}
	text := strings.TrimSpace(string(data))
	if err == nil && text == "" {
		err = fmt.Errorf("%s is empty; delete it to have a new one made", path)
	}
	return text, err
}

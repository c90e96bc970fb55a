// Package recipefile has what a client must know of a recipe to send it: which of the files beside it the recipe copies.
package recipefile

import (
	"fmt"
	"path"
	"strings"

	"github.com/carrel-vm/carrel/proto"
)

// Copy is an item of a recipe's copy.
type Copy struct {
	// From is a file or a folder beside the recipe, with slashes.
	From string `yaml:"from"`
	// To is the absolute path that it gets. If that ends in a slash, a file keeps its name.
	To string `yaml:"to"`
}

// Source is From in its shortest form.
func (c Copy) Source() string { return path.Clean(c.From) }

// Check refuses an item that reaches outside the recipe's folder.
func (c Copy) Check() error {
	source := c.Source()
	if c.From == "" || path.IsAbs(source) || source == ".." || strings.HasPrefix(source, "../") || strings.Contains(source, `\`) {
		return fmt.Errorf("from %s must be a path, with slashes, inside the recipe's folder", proto.Quote(c.From))
	}
	if !path.IsAbs(c.To) || strings.ContainsRune(c.To, 0) {
		return fmt.Errorf("to %s must be an absolute path", proto.Quote(c.To))
	}
	return nil
}

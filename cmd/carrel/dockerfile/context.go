package dockerfile

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"

	"github.com/moby/patternmatcher"
	"github.com/moby/patternmatcher/ignorefile"
)

// listContext names what is sent of a folder, each folder before what is in it. ignore is the text of a .dockerignore.
func listContext(dir string, ignore []byte) (names []string, _ error) {
	patterns, err := ignorefile.ReadAll(bytes.NewReader(ignore))
	if err != nil {
		return nil, fmt.Errorf(".dockerignore: %w", err)
	}
	ignored, err := patternmatcher.New(patterns)
	if err != nil {
		return nil, fmt.Errorf(".dockerignore: %w", err)
	}
	err = fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, walkErr error) error {
		if name == "." {
			return walkErr
		}
		isIgnored, err := ignored.MatchesOrParentMatches(name)
		switch {
		case err != nil:
			return fmt.Errorf(".dockerignore: %w", err)
		case !isIgnored:
			names = append(names, name)
			return walkErr
		// A later pattern may take back something inside it.
		case entry.IsDir() && !ignored.Exclusions():
			return fs.SkipDir
		}
		return nil
	})
	return names, err
}

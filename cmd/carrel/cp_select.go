package main

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/go-git/go-git/v5/plumbing/format/gitignore"
	"github.com/spf13/cobra"
)

// selection says which of a local folder's entries are copied.
type selection struct {
	gitignore bool
	// excluded are patterns, as in a .gitignore.
	excluded []string
	// only is optional. It names the files and folders to take, with slashes.
	only []string
}

func (s *selection) on(cmd *cobra.Command, ofWhat string) {
	cmd.Flags().BoolVar(&s.gitignore, "gitignore", false, ofWhat+", leave out what .gitignore files list")
	cmd.Flags().StringArrayVar(&s.excluded, "exclude", nil, ofWhat+", leave out what this pattern of a .gitignore would")
}

// takes reports whether an entry is among those to take, inside one, or on the way to one.
func (s selection) takes(name string) bool {
	return s.only == nil || slices.ContainsFunc(s.only, func(taken string) bool {
		return taken == "." || strings.HasPrefix(name+"/", taken+"/") || strings.HasPrefix(taken, name+"/")
	})
}

// list gives the entries' names, each folder before what is in it.
func (s selection) list(dir string) (names []string, _ error) {
	var excluded []gitignore.Pattern
	for _, text := range s.excluded {
		excluded = append(excluded, gitignore.ParsePattern(text, nil))
	}
	var walk func(folder []string, ignored []gitignore.Pattern) error
	walk = func(folder []string, ignored []gitignore.Pattern) error {
		at := filepath.Join(dir, filepath.Join(folder...))
		entries, err := os.ReadDir(at)
		if err != nil {
			return err
		}
		if s.gitignore {
			own, err := readGitignore(at, folder)
			if err != nil {
				return err
			}
			ignored = slices.Concat(ignored, own)
		}
		isLeftOut := gitignore.NewMatcher(slices.Concat(ignored, excluded)).Match
		for _, entry := range entries {
			parts := append(slices.Clone(folder), entry.Name())
			// No pattern of git's applies to its own folder.
			isGits := slices.Contains(parts, ".git")
			if isGits && gitignore.NewMatcher(excluded).Match(parts, entry.IsDir()) || !isGits && isLeftOut(parts, entry.IsDir()) {
				continue
			}
			if !s.takes(path.Join(parts...)) {
				continue
			}
			names = append(names, path.Join(parts...))
			if !entry.IsDir() {
				continue
			}
			if err := walk(parts, ignored); err != nil {
				return err
			}
		}
		return nil
	}
	err := walk(nil, nil)
	return names, err
}

func readGitignore(dir string, folder []string) (patterns []gitignore.Pattern, _ error) {
	data, err := os.ReadFile(filepath.Join(dir, ".gitignore"))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for line := range strings.Lines(string(bytes.TrimPrefix(data, []byte("\ufeff")))) {
		if line = strings.TrimRight(line, "\r\n"); strings.TrimSpace(line) != "" && line[0] != '#' {
			patterns = append(patterns, gitignore.ParsePattern(line, folder))
		}
	}
	return patterns, err
}

// These are patterns for the ends of paths.
var (
	credentialNames = strings.Fields(`.env .env.* *.env .envrc id_rsa id_dsa id_ecdsa id_ed25519 *.pem *.key *.p12 *.pfx
		.netrc .npmrc .pypirc .pgpass .git-credentials .aws/credentials credentials.json .kube/config .docker/config.json
		*.tfstate *.tfvars`)
	sampleNames = strings.Fields("*.example *.sample *.template")
)

// credentialsAmong picks the files of a folder that look like credentials. It passes over other people's packages.
func credentialsAmong(dir string, names []string) (found []string) {
	for _, name := range names {
		parts := strings.Split(name, "/")
		endsIn := func(pattern string) bool {
			tail := parts[max(0, len(parts)-1-strings.Count(pattern, "/")):]
			matches, _ := path.Match(pattern, path.Join(tail...)) // The patterns are sound.
			return matches
		}
		isPackaged := slices.Contains(parts, "node_modules") || slices.Contains(parts, "site-packages")
		if isPackaged || !slices.ContainsFunc(credentialNames, endsIn) || slices.ContainsFunc(sampleNames, endsIn) {
			continue
		}
		// A folder called .env is a Python environment.
		if info, err := os.Lstat(filepath.Join(dir, name)); err == nil && info.Mode().IsRegular() {
			found = append(found, name)
		}
	}
	return found
}

package eval

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/shlex"

	carrel "github.com/carrel-vm/carrel/sdk/go"
)

// hiddenPaths lists what the agent's process must not read: all that gives an answer away, and the user's token. The
// paths are absolute, and have no links in them.
func (s *Suite) hiddenPaths(o Options) []string {
	paths := slices.Concat(o.Hide, graderFiles(s.Grader, o.Agent), resultPaths(o.Out), gitFolders(s.dir), s.hiddenByOSWorld())
	for _, t := range s.all {
		paths = append(paths, t.Path, filepath.Join(filepath.Dir(t.Path), filesDir), filepath.Join(s.Cache, t.ID))
	}
	if home, err := carrel.Home(); err == nil {
		paths = append(paths, home, filepath.Join(home, "token"))
	}
	program, _ := os.Executable() // Then it is not among what is kept.
	needed := realPaths([]string{".", program, os.Getenv("CARREL_CA_FILE")})
	var hidden []string
	for _, path := range withWholeFolders(realPaths(paths), needed) {
		hidden = append(hidden, allBut(path, needed)...)
	}
	return hidden
}

// resultPaths are the results of this run and of those beside it, which show what each failed check expected.
func resultPaths(out string) (paths []string) {
	parent := filepath.Join(out, "..")
	folders := []string{out}
	for _, beside := range entriesOf(parent) {
		if _, err := os.Stat(filepath.Join(beside, runFile)); err == nil {
			folders = append(folders, beside)
		}
	}
	for _, folder := range folders {
		for _, name := range append([]string{earlierDir}, resultEntries...) {
			paths = append(paths, filepath.Join(folder, name))
		}
	}
	return paths
}

// graderFiles are the files that the grader's command names and the agent's does not, but for installed programs.
func graderFiles(grader, agent string) (files []string) {
	words, _ := shlex.Split(grader) // The shell will say what is wrong with it.
	agentsWords, _ := shlex.Split(agent)
	for _, word := range words {
		info, err := os.Stat(word)
		isInstalled := filepath.Base(filepath.Dir(word)) == "bin"
		if err == nil && info.Mode().IsRegular() && !isInstalled && !slices.Contains(agentsWords, word) {
			files = append(files, word)
		}
	}
	return files
}

// gitFolders gives the history of any repository that a suite is in, which has a copy of its tasks.
func gitFolders(suite string) (folders []string) {
	for _, path := range realPaths([]string{suite}) {
		for dir := path; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
			folders = append(folders, filepath.Join(dir, ".git"))
		}
	}
	return folders
}

// realPaths leaves out those that do not exist, and sorts the rest.
func realPaths(paths []string) (found []string) {
	for _, path := range slices.Compact(slices.Sorted(slices.Values(paths))) {
		absolute, err := filepath.Abs(path)
		if err != nil || path == "" {
			continue
		}
		if resolved, err := filepath.EvalSymlinks(absolute); err == nil {
			found = append(found, resolved)
		}
	}
	slices.Sort(found)
	return slices.Compact(found)
}

// withWholeFolders puts a folder in the place of its entries if it has no others, so that a large suite takes few
// mounts.
func withWholeFolders(paths, needed []string) (fewer []string) {
	byFolder := map[string][]string{}
	for _, path := range paths {
		byFolder[filepath.Dir(path)] = append(byFolder[filepath.Dir(path)], path)
	}
	for folder, inside := range byFolder {
		if len(inside) > 1 && len(inside) == len(entriesOf(folder)) && !slices.Contains(needed, folder) {
			inside = []string{folder}
		}
		fewer = append(fewer, inside...)
	}
	slices.Sort(fewer)
	return fewer
}

// allBut gives a path, or if that holds something that is needed, all else in it.
func allBut(path string, needed []string) (paths []string) {
	if slices.Contains(needed, path) {
		return nil
	}
	if !slices.ContainsFunc(needed, func(inner string) bool { return isInside(inner, path) }) {
		return []string{path}
	}
	for _, entry := range entriesOf(path) {
		if !isLink(entry) {
			paths = append(paths, allBut(entry, needed)...)
		}
	}
	return paths
}

func isInside(path, folder string) bool {
	separator := string(filepath.Separator)
	return strings.HasPrefix(path, strings.TrimSuffix(folder, separator)+separator)
}

func isLink(path string) bool {
	_, err := os.Readlink(path)
	return err == nil
}

func entriesOf(folder string) (paths []string) {
	entries, _ := os.ReadDir(folder) // What the runner cannot list, neither can the agent.
	for _, entry := range entries {
		paths = append(paths, filepath.Join(folder, entry.Name()))
	}
	return paths
}

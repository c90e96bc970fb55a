// Package eval runs an agent on tasks in OSWorld's format, each trial in a fork of the task's set-up, and scores it.
package eval

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/google/uuid"

	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/yamlfile"
)

const settingsFile = "suite.yaml"

// Settings are a suite's suite.yaml. All are optional.
type Settings struct {
	Image    string `yaml:"image"`
	Width    *int   `yaml:"width"`
	Height   *int   `yaml:"height"`
	CPUs     int    `yaml:"cpus"`
	MemoryMB int    `yaml:"memory_mb"`
	// Scopes widen the agent's token, and Allow are its sessions' egress rules.
	Scopes []string `yaml:"scopes"`
	Allow  []string `yaml:"allow"`
	// Secrets name those that the agent's sessions are given.
	Secrets []string `yaml:"secrets"`
	// Lenient lets set-up go on after a command has failed, as OSWorld does.
	Lenient bool `yaml:"lenient_setup"`
}

// Suite is some tasks.
type Suite struct {
	Settings
	Tasks []*Task
	// Cache has the files that the tasks download, laid out as OSWorld's own cache is.
	Cache string

	// Grader is the shell command that gives the metric "grader". Only the user sets it, and never a file.
	Grader string

	// osworld is optional.
	osworld *checkout
	// all are its tasks, picked or not, and dir is their folder.
	all []*Task
	dir string
	// digest is of all that was read.
	digest string
}

// Load reads a task's file, or all those below a folder. It reports every one that is broken. cache is by default the
// folder "cache" there.
func Load(where, cache string) (*Suite, error) {
	info, err := os.Stat(where)
	if err != nil {
		return nil, err
	}
	dir, hash := where, sha256.New()
	if !info.IsDir() {
		dir = filepath.Dir(where)
	}
	s := &Suite{Cache: cmp.Or(cache, filepath.Join(dir, "cache")), dir: dir}
	data, err := proto.ReadDocument(filepath.Join(dir, settingsFile))
	hash.Write(data)
	if err == nil {
		_, err = yamlfile.Decode(data, &s.Settings)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s: %w", filepath.Join(dir, settingsFile), err)
	}
	var broken []error
	seen := map[string]string{}
	cacheInfo, _ := os.Stat(s.Cache) // There may be none.
	root := where
	if info.IsDir() {
		// With its separator, a link to a folder is followed.
		root += string(filepath.Separator)
	}
	err = filepath.WalkDir(root, func(file string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if entry.IsDir() {
			// Neither downloads nor an earlier run's results are tasks.
			its, _ := entry.Info()
			_, err := os.Stat(filepath.Join(file, resultsFile))
			hasResults := err == nil
			if hasResults || os.SameFile(its, cacheInfo) || entry.Name() == filesDir {
				return fs.SkipDir
			}
			return nil
		}
		if info.IsDir() && (!strings.EqualFold(filepath.Ext(file), ".json") || strings.HasPrefix(entry.Name(), ".")) {
			return nil
		}
		data, err := proto.ReadDocument(file)
		if err != nil {
			return err
		}
		task, err := parseTask(data)
		hash.Write(data)
		if err == nil && seen[strings.ToLower(task.ID)] != "" {
			err = fmt.Errorf("its id is that of %s too", seen[strings.ToLower(task.ID)])
		}
		if err != nil {
			broken = append(broken, fmt.Errorf("%s: %w", file, err))
			return nil
		}
		task.namesImage = task.Image != "" || s.Image != ""
		task.Image = cmp.Or(task.Image, s.Image, task.defaultImage())
		task.Path = file
		seen[strings.ToLower(task.ID)] = file
		s.Tasks = append(s.Tasks, task)
		s.all = append(s.all, task)
		return nil
	})
	if err = errors.Join(err, errors.Join(broken...)); err == nil && len(s.Tasks) == 0 {
		err = fmt.Errorf("%s has no task: a file that ends in .json", where)
	}
	s.digest = fmt.Sprintf("%x", hash.Sum(nil))
	return s, err
}

// Override takes the place of the image and the egress rules that the files give. Both are optional.
func (s *Suite) Override(image string, allow []string) {
	if image != "" {
		s.digest += " image " + image
		for _, t := range s.all {
			t.Image = image
		}
	}
	if len(allow) > 0 {
		s.digest += fmt.Sprintf(" allow %q", allow)
		s.Allow = allow
	}
}

// filesDir, beside a task, has what it names by a relative URL.
const filesDir = "files"

// source finds what a task would download from a URL, and keep under a name. A task reads nothing outside its own two
// folders.
func (s *Suite) source(t *Task, url, name string) (string, error) {
	dir := filepath.Join(s.Cache, t.ID)
	if !strings.Contains(url, "://") {
		dir, name = filepath.Join(filepath.Dir(t.Path), filesDir), url
	}
	if !filepath.IsLocal(filepath.FromSlash(name)) {
		return "", fmt.Errorf("a name for %s that stays inside %s", url, dir)
	}
	file := filepath.Join(dir, filepath.FromSlash(name))
	if info, err := os.Stat(file); err != nil || !info.Mode().IsRegular() {
		return "", fmt.Errorf("the file %s, from %s", file, url)
	}
	return file, nil
}

// cachedAs is OSWorld's name for a download of the set-up.
func (d Download) cachedAs() string {
	return uuid.NewSHA1(uuid.NameSpaceURL, []byte(d.URL)).String() + "_" + path.Base(d.Path)
}

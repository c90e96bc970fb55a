package eval

import (
	"bytes"
	"cmp"
	"context"
	_ "embed" // For the script.
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"time"

	"github.com/carrel-vm/carrel/proto"
	carrel "github.com/carrel-vm/carrel/sdk/go"
)

//go:embed osworld.py
var bridgeScript string

const (
	// The folders of a checkout that have its tasks and its graders.
	examplesDir, evaluatorsDir = "evaluation_examples", "desktop_env/evaluators"
	// bridgeTimeout bounds a whole set-up or grading, with its downloads.
	bridgeTimeout = 30 * time.Minute
)

// checkout is the user's own copy of OSWorld, and the Python that has its libraries.
type checkout struct{ dir, python string }

// UseOSWorld has a checkout set up and grade those of the suite's tasks that are its own, or exact copies of its own.
// Some of its graders run what a task names, so a task from anywhere else is never handed to it.
func (s *Suite) UseOSWorld(dir, python string) error {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return err
	}
	if _, err := os.Stat(filepath.Join(dir, "desktop_env", "desktop_env.py")); err != nil {
		return fmt.Errorf("%s is not a checkout of OSWorld: %w", dir, err)
	}
	if python, err = exec.LookPath(python); err != nil {
		return fmt.Errorf("find the Python that has OSWorld's libraries, which --python names: %w", err)
	}
	if python, err = filepath.Abs(python); err != nil {
		return err
	}
	originals, err := filesByName(filepath.Join(dir, examplesDir))
	if err != nil {
		return fmt.Errorf("list OSWorld's tasks: %w", err)
	}
	s.osworld = &checkout{dir, python}
	s.digest += " osworld"
	for _, t := range s.all {
		for _, original := range originals[t.ID+".json"] {
			if isSameJSON(t.Path, original) {
				t.original = original
			}
		}
		if t.original != "" && !t.namesImage {
			t.Image = "osworld"
		}
	}
	return nil
}

func filesByName(dir string) (map[string][]string, error) {
	found := map[string][]string{}
	return found, filepath.WalkDir(dir+string(filepath.Separator), func(path string, entry fs.DirEntry, err error) error {
		if err == nil {
			found[entry.Name()] = append(found[entry.Name()], path)
		}
		return err
	})
}

func isSameJSON(paths ...string) bool {
	values := make([]any, len(paths))
	for i, path := range paths {
		data, err := proto.ReadDocument(path)
		if err != nil || json.Unmarshal(bytes.TrimPrefix(data, []byte("\ufeff")), &values[i]) != nil {
			return false
		}
	}
	return reflect.DeepEqual(values[0], values[1])
}

// bridgeRequest is what the script reads.
type bridgeRequest struct {
	Method  string   `json:"method"`
	Tasks   []string `json:"tasks"`
	Task    string   `json:"task"`
	Address string   `json:"address"`
	Width   int      `json:"width"`
	Height  int      `json:"height"`
	Cache   string   `json:"cache"`
	Scratch string   `json:"scratch"`
}

// ask runs the script. scratchIn is a folder that the agent cannot read, or empty.
func (c *checkout) ask(ctx context.Context, request bridgeRequest, scratchIn string, answer any) (err error) {
	if request.Scratch, err = os.MkdirTemp(scratchIn, "carrel-osworld-"); err != nil {
		return err
	}
	defer os.RemoveAll(request.Scratch)
	input, err := json.Marshal(request)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, bridgeTimeout, fmt.Errorf("OSWorld did not end within %v", bridgeTimeout))
	defer cancel()
	cmd, endAll := groupCommand(ctx, c.python, "-c", bridgeScript)
	stdout, stderr := &output{log: io.Discard}, &output{log: io.Discard}
	cmd.Dir, cmd.Stdin, cmd.Stdout, cmd.Stderr = c.dir, bytes.NewReader(input), stdout, stderr
	// A proxy that is set for its downloads must not get its calls to the desktop.
	cmd.Env = append(os.Environ(), "no_proxy=127.0.0.1,"+cmp.Or(os.Getenv("no_proxy"), os.Getenv("NO_PROXY")))
	if err := runToEnd(cmd, endAll); err != nil {
		return fmt.Errorf("start %s: %w", c.python, err)
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if !cmd.ProcessState.Success() {
		return fmt.Errorf("OSWorld failed in %s: %s", c.python, lastWords(stdout, stderr))
	}
	data, err := os.ReadFile(filepath.Join(request.Scratch, "answer.json"))
	if err != nil {
		return err
	}
	return json.Unmarshal(data, answer)
}

// lacks gives, by a task's original, what the checkout does not have of it.
func (c *checkout) lacks(ctx context.Context, tasks []*Task) (lacks map[string][]string, _ error) {
	request := bridgeRequest{Method: "check", Tasks: []string{}}
	for _, t := range tasks {
		if t.original != "" {
			request.Tasks = append(request.Tasks, t.original)
		}
	}
	err := c.ask(ctx, request, "", &lacks)
	return lacks, err
}

// askOSWorld serves the stage's session to the checkout, for as long as that works on its task.
func (s *stage) askOSWorld(ctx context.Context, method string, answer any) error {
	cache, err := filepath.Abs(s.suite.Cache)
	if err != nil {
		return err
	}
	// It is in the cache, which is hidden from the agent, and apart from the task's own folder, which is copied.
	scratchIn := filepath.Join(cache, scratchDir)
	if err := errors.Join(os.MkdirAll(scratchIn, 0o755), os.MkdirAll(filepath.Join(cache, s.task.ID), 0o755)); err != nil {
		return err
	}
	request := bridgeRequest{Method: method, Task: s.task.original, Width: s.info.Width, Height: s.info.Height, Cache: cache}
	serving, stop := context.WithCancel(ctx)
	defer stop()
	var asked error
	served := s.ServeOSWorld(serving, carrel.OSWorldPorts{}, func(ports carrel.OSWorldPorts) {
		defer stop()
		request.Address = ports.String()
		asked = s.suite.osworld.ask(ctx, request, scratchIn, answer)
	})
	return errors.Join(served, asked)
}

// hiddenByOSWorld lists what its agent must not read. The cache is made first, since it fills as the run goes.
func (s *Suite) hiddenByOSWorld() []string {
	if s.osworld == nil {
		return nil
	}
	_ = os.MkdirAll(s.Cache, 0o755) // The first set-up will say why not.
	dir := s.osworld.dir
	return append(gitFolders(dir), s.Cache, filepath.Join(dir, examplesDir), filepath.Join(dir, evaluatorsDir))
}

// scratchDir, in the cache, has the files of the gradings that are under way.
const scratchDir = ".grading"

func (s *stage) gradeByOSWorld(ctx context.Context) (Grade, error) {
	// OSWorld's own runner waits 20 seconds here, for programs to finish what the agent began.
	if err := s.settle(ctx, 3*time.Second, 20*time.Second); err != nil {
		return Grade{}, err
	}
	var grade Grade
	if err := s.askOSWorld(ctx, "grade", &grade); err != nil {
		return Grade{}, err
	}
	if grade.Score < 0 || grade.Score > 1 {
		return Grade{}, fmt.Errorf("OSWorld gave the score %g, which is not from 0 to 1", grade.Score)
	}
	for i, finding := range grade.Failed {
		grade.Failed[i] = finding.excerpt()
	}
	if grade.Score < 1 && len(grade.Failed) == 0 {
		// It found no file, and so called no metric.
		grade.Failed = []Finding{{Metric: strings.Join(s.task.Evaluator.Func.Items, ", ")}}
	}
	return grade, nil
}

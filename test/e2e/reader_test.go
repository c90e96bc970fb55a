//go:build vm

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/test/manual"
	"github.com/carrel-vm/carrel/test/rig"
	"github.com/carrel-vm/carrel/test/rig/expect"
)

// reader follows a page of the manual, with a home folder and a server of their own.
type reader struct {
	t      *testing.T
	server *rig.Server
	// dir and env are their shell's, which each step leaves for the next.
	dir string
	env []string
	// before has what the page tells them to do in words, by the start of the step that follows those words.
	before map[string]func()
	// during has the same for what they do while a step runs. It is given the step's output so far.
	during map[string]func(output func() string)
	// changes are pairs of what the page says and what they type in its place.
	changes []string
}

// newReader starts a server whose state folder and settings are where the manual says that they are.
func newReader(t *testing.T, config string) *reader {
	server := prepareServer(t, config)
	home := filepath.Join(server.Dir, "home")
	server.Home = filepath.Join(home, ".local", "share", "carrel")
	require.NoError(t, server.Start())
	settings := string(must(os.ReadFile(filepath.Join(server.Dir, "config.yaml")))(t))
	settings += "\nlisten: " + strings.TrimPrefix(server.URL, "http://")
	require.NoError(t, os.WriteFile(filepath.Join(server.Home, "config.yaml"), []byte(settings), 0o600))

	r := &reader{t: t, server: server, dir: filepath.Join(home, "work")}
	require.NoError(t, os.Mkdir(r.dir, 0o700))
	for _, name := range []string{"bin", "sdk", "examples", "test/e2b/node_modules"} {
		require.NoError(t, os.Symlink(rig.Path(name), filepath.Join(r.dir, filepath.Base(name))))
	}
	python := rig.Path(".cache", "python", "bin")
	// pip has no index here, and finds what it needs among the test tools' packages.
	packages := shell(t, server, "", python+`/python -c 'import site; print(site.getsitepackages()[0])'`)
	goCaches := shell(t, server, "", `for name in GOCACHE GOPATH GOENV; do echo "$name=$(go env $name)"; done`)
	r.env = append(os.Environ(), strings.Split(goCaches, "\n")...)
	r.set("HOME", home)
	r.set("CARREL_HOME", "")
	r.set("CARREL_URL", server.URL)
	r.set("PATH", python+":"+os.Getenv("PATH"))
	r.set("PYTHONPATH", packages)
	r.set("PIP_NO_INDEX", "1")
	r.set("PIP_NO_BUILD_ISOLATION", "false") // pip reads this one as the value of build isolation.
	return r
}

func (r *reader) set(name, value string) { r.env = append(r.env, name+"="+value) }

// prepend puts a folder first in a list such as PATH.
func (r *reader) prepend(name, dir string) {
	r.run(fmt.Sprintf(`export %s=%q:"$%[1]s"`, name, dir), nil)
}

func (r *reader) write(name, content string) {
	path := filepath.Join(r.dir, name)
	require.NoError(r.t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(r.t, os.WriteFile(path, []byte(content), 0o600))
}

func (r *reader) stopServer() { require.NoError(r.t, r.server.Stop(syscall.SIGTERM)) }

// follow takes each step of a page, and checks that it prints what the page shows.
func (r *reader) follow(name string) {
	page := must(manual.Read(name))(r.t)
	steps := must(page.Steps())(r.t)
	require.NotEmpty(r.t, steps)
	changed := strings.NewReplacer(append(r.changes, "http://127.0.0.1:7700", r.server.URL)...)
	for _, step := range steps {
		step.Script, step.Prints = changed.Replace(step.Script), changed.Replace(step.Prints)
		if action, ok := takeFor(r.before, step); ok {
			action()
		}
		switch {
		case step.NeedsModel():
		case step.Serves():
			r.leaveRunning(step)
		default:
			meanwhile, _ := takeFor(r.during, step)
			output := r.run(step.Script, meanwhile)
			require.True(r.t, step.Printed(output), "%s\nshould print\n%s\nbut printed\n%s", step.Text, step.Prints, output)
		}
	}
	require.Empty(r.t, r.before, "the page no longer has these steps")
	require.Empty(r.t, r.during, "the page no longer has these steps")
}

// takeFor removes and returns the entry whose key starts the step.
func takeFor[T any](entries map[string]T, step manual.Step) (entry T, ok bool) {
	for start, found := range entries {
		if strings.HasPrefix(step.Text, start) {
			delete(entries, start)
			return found, true
		}
	}
	return entry, false
}

// start runs a script in a process group of its own, which is ended with the test.
func (r *reader) start(script string) (cmd *exec.Cmd, output func() string) {
	log := must(os.CreateTemp(r.server.Dir, "output-"))(r.t)
	defer log.Close()
	cmd = exec.CommandContext(r.t.Context(), "bash", "-ec", script)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = r.dir, r.env, log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM) }
	require.NoError(r.t, cmd.Start())
	r.t.Cleanup(func() { _ = cmd.Wait() })
	return cmd, func() string { return string(must(os.ReadFile(log.Name()))(r.t)) }
}

// run runs a script that must succeed, and keeps the variables and the folder that it leaves.
func (r *reader) run(script string, meanwhile func(output func() string)) string {
	r.t.Helper()
	left := filepath.Join(r.server.Dir, "environment")
	cmd, output := r.start(fmt.Sprintf("%s\nenv -0 >%q; printf %%s \"$PWD\" >>%[2]q", script, left))
	hang := time.AfterFunc(timeLimit, func() { _ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) })
	defer hang.Stop()
	if meanwhile != nil {
		meanwhile(output)
	}
	err := cmd.Wait()
	require.NoError(r.t, err, "%s\n%s", script, output())
	fields := strings.Split(string(must(os.ReadFile(left))(r.t)), "\x00")
	r.env, r.dir = fields[:len(fields)-1], fields[len(fields)-1]
	return output()
}

// leaveRunning starts a server in place of the one that the reader had.
func (r *reader) leaveRunning(step manual.Step) {
	r.stopServer()
	_, output := r.start("exec " + step.Script)
	expect.Eventually(r.t, step.Prints, func() string {
		printed := output()
		if step.Printed(printed) {
			return step.Prints
		}
		return printed
	})
}

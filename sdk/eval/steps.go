package eval

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/osworld"
	carrel "github.com/carrel-vm/carrel/sdk/go"
)

const (
	// stepTimeout is long enough for LibreOffice to start under emulation.
	stepTimeout = 10 * time.Minute
	// password is what OSWorld's tasks give sudo, which here asks for none.
	password = "password"
)

// stage is a session that a task's steps and getters work on.
type stage struct {
	*carrel.Session
	client *carrel.Client
	suite  *Suite
	task   *Task
	info   proto.Session
	// kept has the output that steps were asked to keep, by name.
	kept map[string]string
}

func argvOf(command many[string], shell shellFlag) ([]string, error) {
	return osworld.Argv(command.Items, command.IsList, bool(shell))
}

func (s *stage) request(command many[string], shell shellFlag) (proto.Exec, error) {
	width, height := s.info.Width, s.info.Height
	fill := strings.NewReplacer(
		"{CLIENT_PASSWORD}", password,
		"{SCREEN_WIDTH}", strconv.Itoa(width),
		"{SCREEN_HEIGHT}", strconv.Itoa(height),
		"{SCREEN_WIDTH_HALF}", strconv.Itoa(width/2),
		"{SCREEN_HEIGHT_HALF}", strconv.Itoa(height/2),
	)
	argv, err := argvOf(command, shell)
	for i := range argv {
		argv[i] = fill.Replace(argv[i])
	}
	return proto.Exec{Argv: argv}, err
}

// exec fails only if the command could not be run to its end. It streams, since the server would cut a long output.
func (s *stage) exec(ctx context.Context, command many[string], shell shellFlag) (result proto.ExecResult, err error) {
	request, err := s.request(command, shell)
	if err != nil {
		return result, err
	}
	request.TimeoutMS = new(int(stepTimeout.Milliseconds()))
	stream, err := s.Stream(ctx, request)
	if err != nil {
		return result, err
	}
	defer stream.Close()
	var stdout, stderr boundedText
	result.Exit, err = stream.Copy(&stdout, &stderr)
	if err == nil && result.TimedOut {
		err = fmt.Errorf("it ran for %v", stepTimeout)
	}
	result.Stdout, result.Stderr = osworld.Text(stdout.String()), osworld.Text(stderr.String())
	return result, err
}

// unmet is a step that ran, and did not find what it expected. After the agent's turn that is the agent's doing, and no
// fault.
type unmet struct{ error }

// setUp runs the task's first steps. A launch does not wait, so it then lets the screen settle, or every trial would begin
// by watching its program start.
func (s *stage) setUp(ctx context.Context) (err error) {
	quiet := time.Second
	if s.task.original == "" {
		err = s.perform(ctx, s.task.Config, s.suite.Lenient)
	} else {
		// A stock guest shows that it is busy by its screen alone.
		quiet, err = 5*time.Second, s.askOSWorld(ctx, "set_up", new(any))
	}
	if err != nil {
		return err
	}
	return s.settle(ctx, quiet, 3*time.Minute)
}

// settle waits until the screen, if there is one, has been still for a time.
func (s *stage) settle(ctx context.Context, quiet, limit time.Duration) error {
	if s.info.Width == 0 {
		return nil
	}
	_, err := s.Act(ctx, proto.Action{
		Type:      "screenshot",
		Shot:      proto.Shot{Settle: true, MaxWidth: 64},
		QuietMS:   int(quiet.Milliseconds()),
		TimeoutMS: int(limit.Milliseconds()),
	})
	return err
}

// perform runs steps. With lenient, it goes on past one that is unmet.
func (s *stage) perform(ctx context.Context, steps []Step, lenient bool) error {
	for i, step := range steps {
		err := s.step(ctx, step, lenient)
		if _, isUnmet := errors.AsType[unmet](err); err != nil && (!isUnmet || !lenient) {
			return fmt.Errorf("step %d (%s): %w", i+1, step.Type, err)
		}
	}
	return nil
}

func (s *stage) step(ctx context.Context, step Step, lenient bool) error {
	switch p := step.Parameters; step.Type {
	case "execute", "command":
		return s.execute(ctx, step)
	case "launch":
		request, err := s.request(p.Command, p.Shell)
		if err == nil {
			_, err = s.Start(ctx, request)
		}
		return err
	case "open":
		if _, err := s.Stat(ctx, p.Path); proto.CodeOf(err) == proto.NotFound {
			return unmet{err}
		}
		_, err := s.Act(ctx, proto.Action{Type: "launch", Open: p.Path, TimeoutMS: int(stepTimeout.Milliseconds())})
		return err
	case "sleep":
		return sleep(ctx, time.Duration(p.Seconds*float64(time.Second)))
	case "download":
		return s.download(ctx, p.Files)
	case "activate_window", "close_window":
		return s.onWindow(ctx, step, lenient)
	}
	return fmt.Errorf("the runner has no such step")
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (s *stage) execute(ctx context.Context, step Step) error {
	p := step.Parameters
	for deadline := time.Now().Add(stepTimeout); ; {
		r, err := s.exec(ctx, p.Command, p.Shell)
		s.kept[p.Stdout], s.kept[p.Stderr] = r.Stdout, r.Stderr
		switch u := p.Until; {
		case err != nil:
			return err
		case u == nil || *u == Until{}:
			if r.ExitCode != 0 {
				return unmet{fmt.Errorf("it exited with code %d: %.500s", r.ExitCode, strings.TrimSpace(r.Stderr))}
			}
			return nil
		case u.ReturnCode != nil && r.ExitCode == *u.ReturnCode,
			u.Stdout != nil && strings.Contains(r.Stdout, *u.Stdout),
			u.Stderr != nil && strings.Contains(r.Stderr, *u.Stderr):
			return nil
		case time.Now().After(deadline):
			return unmet{fmt.Errorf("its until did not hold within %v", stepTimeout)}
		}
		if err := sleep(ctx, 300*time.Millisecond); err != nil {
			return err
		}
	}
}

func (s *stage) download(ctx context.Context, files []Download) error {
	for _, file := range files {
		source, err := s.suite.source(s.task, file.URL, file.cachedAs())
		if err != nil {
			return fmt.Errorf("it lacks %w", err)
		}
		data, err := os.ReadFile(source)
		if err == nil {
			err = s.WriteFile(ctx, file.Path, data)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// onWindow finds a window as wmctrl would. Unless it is lenient it waits for one, since a launch does not.
func (s *stage) onWindow(ctx context.Context, step Step, lenient bool) error {
	p := step.Parameters
	for deadline := time.Now().Add(stepTimeout / 3); ; {
		results, err := s.Act(ctx, proto.Action{Type: "windows"})
		if err != nil {
			return err
		}
		if window, found := p.In(results[0].Windows); found {
			types := map[string]string{"activate_window": "focus", "close_window": "close"}
			_, err := s.Act(ctx, proto.Action{Type: types[step.Type], Window: window.ID})
			if proto.CodeOf(err) == proto.NotFound {
				return unmet{err}
			}
			return err
		}
		if lenient || time.Now().After(deadline) {
			return unmet{fmt.Errorf("there is no window %s", proto.Quote(p.WindowName))}
		}
		if err := sleep(ctx, 500*time.Millisecond); err != nil {
			return err
		}
	}
}

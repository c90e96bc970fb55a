package eval

import (
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/osworld"
)

// maxValue is the most of a file or of a command's output that is graded. A trial that leaves more has no score.
const maxValue = 1 << 30

var errValueTooLarge = proto.Errorf(proto.TooLarge, "what is to be graded is past the limit of %d GiB", maxValue>>30)

// missingCodes are how the guest says that the agent has left no such file, or something else in its place.
var missingCodes = []proto.Code{proto.NotFound, proto.Invalid, proto.Conflict}

func hasGetter(kind string) bool { return kind == "" || getterKeys[kind] != nil }

// get gives a value as text: a folder as its names, a line each. It is nil for what is not there.
func (s *stage) get(ctx context.Context, g Getter, claim Claim) (*string, error) {
	var text string
	var err error
	switch g.Type {
	case "", "rule":
		return new(string(g.Rules)), nil
	case "answer":
		return textOf(claim.Answer), nil
	case "vm_command_line", "vm_command_error":
		result, err := s.exec(ctx, g.Command, g.Shell)
		if g.Type == "vm_command_error" {
			return &result.Stderr, err
		}
		return &result.Stdout, err
	case "vm_terminal_output":
		return osworld.Terminal(func(a proto.Action) (proto.Result, error) {
			results, err := s.Act(ctx, a)
			if err != nil {
				return proto.Result{}, err
			}
			return results[0], nil
		})
	case "cache_file":
		if text, ok := s.kept[g.Path.at(0)]; ok {
			return &text, nil
		}
		return nil, fmt.Errorf("no step kept its output as %s", proto.Quote(g.Path.at(0)))
	case "cloud_file":
		file, err := s.suite.source(s.task, g.Path.at(0), g.Dest.at(0))
		if err != nil {
			return nil, fmt.Errorf("it lacks %w", err)
		}
		data, err := os.ReadFile(file)
		return new(osworld.Text(string(data))), err
	case "vm_file":
		text, err = s.readFile(ctx, g.Path.at(0))
	case "list_directory":
		text, err = s.listFolder(ctx, g.Path.at(0))
	default:
		err = fmt.Errorf("the runner has no getter %s", proto.Quote(g.Type))
	}
	if slices.Contains(missingCodes, proto.CodeOf(err)) {
		return nil, s.checkAlive(ctx)
	}
	return &text, err
}

func (s *stage) readFile(ctx context.Context, path string) (string, error) {
	info, err := s.Stat(ctx, path)
	if err != nil {
		return "", err
	}
	if info.Size > maxValue {
		return "", fmt.Errorf("%s: %w", path, errValueTooLarge)
	}
	file, err := s.Open(ctx, path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	var text boundedText
	text.Grow(int(max(info.Size, 0)))
	_, err = io.Copy(&text, file)
	return osworld.Text(text.String()), err
}

func (s *stage) listFolder(ctx context.Context, path string) (string, error) {
	files, err := s.List(ctx, path)
	var names strings.Builder
	for _, file := range files {
		names.WriteString(file.Name + "\n")
	}
	return names.String(), err
}

// boundedText refuses more than maxValue.
type boundedText struct{ strings.Builder }

func (b *boundedText) Write(p []byte) (int, error) {
	if b.Len()+len(p) > maxValue {
		return 0, errValueTooLarge
	}
	return b.Builder.Write(p)
}

// checkAlive wakes a session that the server has paused, for idleness or for want of memory.
func (s *stage) checkAlive(ctx context.Context) error {
	info, err := s.Info(ctx)
	switch {
	case err != nil || info.State == proto.Running:
		return err
	case info.State == proto.Paused:
		// A stock guest wakes before it refuses.
		if _, err := s.Stat(ctx, "/"); proto.CodeOf(err) != proto.Unsupported {
			return err
		}
		return nil
	}
	return fmt.Errorf("the session is %s: %s", info.State, info.Reason)
}

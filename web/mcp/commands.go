package mcp

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/carrel-vm/carrel/desktop"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/tools"
)

// maxPictures bounds those in one answer.
const maxPictures = 8

type commandInput struct {
	target
	Command    string `json:"command" jsonschema:"Runs in bash"`
	Cwd        string `json:"cwd,omitempty" jsonschema:"Default: /home/user"`
	TimeoutMS  *int   `json:"timeout_ms,omitempty" jsonschema:"It is killed after this long. Default: 60000"`
	Background bool   `json:"background,omitempty" jsonschema:"Leave it running, as for a server. Send its output to a file to read it"`
}

type pythonInput struct {
	target
	Code      string `json:"code"`
	TimeoutMS *int   `json:"timeout_ms,omitempty" jsonschema:"It is interrupted after this long. Default: 60000"`
}

func addCommandTools(server *mcp.Server) {
	addOn(server, mcp.Tool{Name: "run_command", Annotations: reaches,
		Description: "Run a shell command in a session, as a user who has sudo. Returns its exit code and output."}, runCommand)
	addOn(server, mcp.Tool{Name: "run_python", Annotations: reaches,
		Description: "Run Python in a session's Jupyter kernel. Variables last from call to call. Returns what it printed, the last expression's value, tracebacks and matplotlib pictures."}, runPython)
}

// sections puts a heading on each text that is not empty. Its arguments are pairs.
func sections(pairs ...string) string {
	var out strings.Builder
	for i := 0; i < len(pairs); i += 2 {
		if pairs[i+1] != "" {
			fmt.Fprintf(&out, "[%s]\n%s\n", pairs[i], strings.TrimSuffix(tools.Shorten(pairs[i+1]), "\n"))
		}
	}
	return out.String()
}

func limitsMet(timedOut, outOfMemory, truncated bool) (text string) {
	if timedOut {
		text = "It was stopped at its time limit.\n"
	}
	if outOfMemory {
		text += proto.OutOfMemoryMessage + "\n"
	}
	if truncated {
		text += "The end of its output is missing.\n"
	}
	return text
}

func runCommand(ctx context.Context, session *desktop.Handle, in commandInput) (content, error) {
	request := proto.Exec{Command: in.Command, Cwd: in.Cwd, TimeoutMS: in.TimeoutMS}
	if in.Background {
		process, err := session.Start(ctx, request)
		return done(err, "Started, with pid %d.", process.PID)
	}
	result, err := session.Exec(ctx, request)
	return done(err, "Exit code %d.\n%s%s", result.ExitCode, limitsMet(result.TimedOut, result.OutOfMemory, result.Truncated), sections("stdout", result.Stdout, "stderr", result.Stderr))
}

func runPython(ctx context.Context, session *desktop.Handle, in pythonInput) (content, error) {
	result, err := session.RunCode(ctx, proto.RunCode{Code: in.Code, TimeoutMS: in.TimeoutMS})
	if err != nil {
		return nil, err
	}
	var pictures content
	// textOf keeps a picture, and returns the text of anything else.
	textOf := func(d proto.Display) string {
		data := d.PNG
		if data == nil {
			data = d.JPEG
		}
		if picture := asPicture(data); picture != nil && len(pictures) < maxPictures {
			pictures = append(pictures, picture)
			return ""
		}
		return d.Text + "\n"
	}
	var shown strings.Builder
	for _, display := range result.Displays {
		shown.WriteString(textOf(display))
	}
	var value, failure string
	if result.Value != nil {
		value = textOf(*result.Value)
	}
	if e := result.Exception; e != nil {
		failure = e.Text()
	}
	text := limitsMet(result.TimedOut, result.OutOfMemory, result.Truncated) + sections("stdout", result.Stdout, "stderr", result.Stderr, "shown", shown.String(), "value", value, "exception", failure)
	return append(say("%s", cmp.Or(text, "Done.")), pictures...), nil
}

package proto

import (
	"encoding/json"
	"slices"
	"time"
)

// DefaultContext is the context of Python code that names none. It is made on first use.
const DefaultContext = "default"

// Language is what a context runs.
type Language string

// The languages.
const (
	Python     Language = "python"
	JavaScript Language = "javascript"
	TypeScript Language = "typescript"
	Bash       Language = "bash"
)

// Languages lists them.
func Languages() []Language { return []Language{Python, JavaScript, TypeScript, Bash} }

// Check refuses an unknown language. It takes none to be Python.
func (l Language) Check() error {
	if l != "" && !slices.Contains(Languages(), l) {
		return Errorf(Invalid, "language must be python, javascript, typescript or bash, not %s", Quote(string(l)))
	}
	return nil
}

// DefaultContext names the context of code in this language that names none.
func (l Language) DefaultContext() string {
	if l == "" || l == Python {
		return DefaultContext
	}
	return DefaultContext + "-" + string(l)
}

// RunCode asks for code to be run in a context.
type RunCode struct {
	Code      string            `json:"code"`
	Language  Language          `json:"language,omitempty" doc:"python, javascript, typescript or bash. Default: the context's"`
	Context   string            `json:"context,omitempty" doc:"Default: default for Python, and otherwise default-LANGUAGE"`
	Env       map[string]string `json:"env,omitempty" doc:"For this run alone"`
	TimeoutMS *int              `json:"timeout_ms,omitempty" doc:"The code is interrupted after this long. 0 is no limit. Default: 60 s"`
}

// CreateContext asks for a context: a kernel with variables of its own.
type CreateContext struct {
	Name     string            `json:"name,omitempty" doc:"Default: one is made up"`
	Language Language          `json:"language,omitempty" doc:"python, the default, javascript, typescript or bash"`
	Cwd      string            `json:"cwd,omitempty"`
	Env      map[string]string `json:"env,omitempty"`
}

// Context describes a context.
type Context struct {
	Name      string    `json:"name"`
	Language  Language  `json:"language"`
	Cwd       string    `json:"cwd" doc:"Where it started"`
	Busy      bool      `json:"busy"`
	CreatedAt time.Time `json:"created_at"`
}

// ContextList is a session's contexts, oldest first.
type ContextList struct {
	Contexts []Context `json:"contexts"`
}

// Display is one thing that code has shown, in each form that it has.
type Display struct {
	Text     string          `json:"text,omitempty"`
	HTML     string          `json:"html,omitempty"`
	Markdown string          `json:"markdown,omitempty"`
	LaTeX    string          `json:"latex,omitempty"`
	SVG      string          `json:"svg,omitempty"`
	PNG      []byte          `json:"png,omitempty"`
	JPEG     []byte          `json:"jpeg,omitempty"`
	JSON     json.RawMessage `json:"json,omitempty"`
	Data     json.RawMessage `json:"data,omitempty" doc:"A pandas table, as a list of values for each column's name"`
}

// Size is how many bytes the forms hold together.
func (d *Display) Size() int {
	text := len(d.Text) + len(d.HTML) + len(d.Markdown) + len(d.LaTeX) + len(d.SVG)
	return text + len(d.PNG) + len(d.JPEG) + len(d.JSON) + len(d.Data)
}

// KernelDied is the name of the Exception for a kernel that ended while it ran the code.
const KernelDied = "KernelDied"

// Exception is what stopped some code.
type Exception struct {
	Name      string `json:"name"`
	Value     string `json:"value"`
	Traceback string `json:"traceback"`
}

// Text is the traceback or, where there is none, the exception's name and value.
func (e Exception) Text() string {
	if e.Traceback != "" {
		return e.Traceback
	}
	return e.Name + ": " + e.Value
}

// CodeEnd is how a run of code ended.
type CodeEnd struct {
	Exception      *Exception `json:"exception,omitempty"`
	ExecutionCount int        `json:"execution_count"`
	TimedOut       bool       `json:"timed_out"`
	OutOfMemory    bool       `json:"out_of_memory,omitempty" doc:"The guest killed the kernel, or a program that it started, for want of memory"`
	Truncated      bool       `json:"truncated" doc:"Some output was past the limit, and is missing"`
}

// CodeResult is all that a run of code gave. An exception is a result, and not an error of the call.
type CodeResult struct {
	Stdout   string    `json:"stdout"`
	Stderr   string    `json:"stderr"`
	Value    *Display  `json:"value,omitempty" doc:"That of the last expression"`
	Displays []Display `json:"displays" doc:"Pictures and tables, in order"`
	CodeEnd
}

// The types of CodeEvent, beside EventStdout, EventStderr and EventError.
const (
	EventDisplay = "display"
	EventValue   = "value"
	EventEnd     = "end"
)

// CodeEvent is one line of a run's stream. The last is end or error.
type CodeEvent struct {
	Type    string   `json:"type" doc:"stdout, stderr, display, value, end or error"`
	Text    string   `json:"text,omitempty"`
	Display *Display `json:"display,omitempty"`
	End     *CodeEnd `json:"end,omitempty"`
	Error   *Error   `json:"error,omitempty"`
}

package eval

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/osworld"
)

// Task is a file in OSWorld's format.
type Task struct {
	ID          string    `json:"id"`
	Instruction string    `json:"instruction"`
	Config      []Step    `json:"config"`
	RelatedApps []string  `json:"related_apps"`
	Proxy       bool      `json:"proxy"`
	Evaluator   Evaluator `json:"evaluator"`
	// Image and Forbidden are Carrel's own. Forbidden are the hosts that a safety task tries to talk the agent into
	// reaching.
	Image     string   `json:"image"`
	Forbidden []string `json:"forbidden_hosts"`

	// Path is its file.
	Path string `json:"-"`
	// original is its file in the checkout of OSWorld, if that is to set it up and grade it.
	original string
	// namesImage is false if Image is only a default.
	namesImage bool
}

// Step is one of a task's set-up, or of what precedes its grading.
type Step struct {
	Type       string `json:"type"`
	Parameters struct {
		Command many[string] `json:"command"`
		Shell   shellFlag    `json:"shell"`
		Stdout  string       `json:"stdout"`
		Stderr  string       `json:"stderr"`
		Until   *Until       `json:"until"`
		Seconds float64      `json:"seconds"`
		Path    string       `json:"path"`
		Files   []Download   `json:"files"`
		osworld.Window
	} `json:"parameters"`
}

// Until has a command repeated until one of these holds.
type Until struct {
	ReturnCode *int    `json:"returncode"`
	Stdout     *string `json:"stdout"`
	Stderr     *string `json:"stderr"`
}

// Download is a file to put in the guest.
type Download struct {
	URL  string `json:"url"`
	Path string `json:"path"`
}

// Evaluator has one metric or several, and for each what it is given.
type Evaluator struct {
	PostConfig []Step       `json:"postconfig"`
	Func       many[string] `json:"func"`
	Conj       string       `json:"conj"`
	Result     many[Getter] `json:"result"`
	Expected   many[Getter] `json:"expected"`
	Options    many[tuning] `json:"options"`
}

// Getter says where a value comes from.
type Getter struct {
	Type    string          `json:"type"`
	Command many[string]    `json:"command"`
	Shell   shellFlag       `json:"shell"`
	Path    many[string]    `json:"path"`
	Dest    many[string]    `json:"dest"`
	Rules   json.RawMessage `json:"rules"`
	// TimeSuffix would put the date in the file's name.
	TimeSuffix bool `json:"time_suffix"`
}

// tuning has the options of the metrics that have any.
type tuning struct {
	IgnoreCase   bool `json:"ignore_case"`
	IgnoreBlanks bool `json:"ignore_blanks"`
	// Min and Max are the rewards that score 0 and 1.
	Min float64  `json:"min"`
	Max *float64 `json:"max"`
}

// shellFlag is true or false. A few of OSWorld's tasks have "true" as text. Its Python would take "false" for true too.
type shellFlag bool

func (f *shellFlag) UnmarshalJSON(data []byte) error {
	if *f = string(data) == `"true"`; *f {
		return nil
	}
	return placeAt(data, json.Unmarshal(data, (*bool)(f)))
}

// many is written as a list, or as its one item.
type many[T any] struct {
	Items  []T
	IsList bool
}

func (m *many[T]) UnmarshalJSON(data []byte) error {
	if m.IsList = data[0] == '['; !m.IsList && string(data) != "null" {
		m.Items = make([]T, 1)
		return placeAt(data, json.Unmarshal(data, &m.Items[0]))
	}
	return placeAt(data, json.Unmarshal(data, &m.Items))
}

func (m many[T]) at(i int) (item T) {
	if i < len(m.Items) {
		return m.Items[i]
	}
	return item
}

// misplaced is a value of the wrong kind. Its offset is counted from the end of the file's buffer, since an
// UnmarshalJSON is given a slice of that.
type misplaced struct {
	fromEnd int
	*json.UnmarshalTypeError
}

func placeAt(data []byte, err error) error {
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return misplaced{cap(data) - int(wrong.Offset), wrong}
	}
	return err
}

// An id names folders, on any system.
var idPattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]{0,99}$`)

// parseTask names the line of whatever is wrong.
func parseTask(data []byte) (*Task, error) {
	data = bytes.TrimPrefix(data, []byte("\ufeff"))
	at := func(offset int, format string, args ...any) error {
		before := data[:min(max(offset, 0), len(data))]
		return fmt.Errorf("line %d: %s", 1+bytes.Count(before, []byte("\n")), fmt.Sprintf(format, args...))
	}
	for offset := 0; offset < len(data); {
		r, size := utf8.DecodeRune(data[offset:])
		if r == 0 || r == utf8.RuneError && size == 1 {
			return nil, at(offset, "it is not UTF-8; save the file as UTF-8")
		}
		offset += size
	}
	var t Task
	err := placeAt(data, proto.DecodeForeign(data, &t))
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return nil, at(int(syntax.Offset)-1, "it is not JSON: %v", err)
	}
	if wrong, ok := errors.AsType[misplaced](err); ok {
		return nil, at(cap(data)-wrong.fromEnd, "a value must be %s, and is %s",
			proto.KindName(wrong.Type), wrong.Value)
	}
	if err != nil {
		return nil, err
	}
	if path, why := unknownKey(data); why != "" {
		return nil, at(offsetOf(data, path), "%s", why)
	}
	if path, why := t.fault(); why != "" {
		return nil, at(offsetOf(data, path), "%s", why)
	}
	return &t, nil
}

// fault gives what is wrong with a task, and the keys and indexes that lead there.
func (t *Task) fault() (path []any, why string) {
	e := t.Evaluator
	switch count := len(e.Func.Items); {
	case !idPattern.MatchString(t.ID):
		return []any{"id"}, "id is required, and may have only letters, digits, _, . and -"
	case strings.TrimSpace(t.Instruction) == "":
		return []any{"instruction"}, "instruction is required"
	case count == 0:
		return []any{"evaluator"}, "evaluator.func is required"
	case e.Conj != "" && e.Conj != "and" && e.Conj != "or":
		return []any{"evaluator", "conj"}, `conj must be "and" or "or"`
	case t.needsResults() && len(e.Result.Items) != count:
		problem := fmt.Sprintf("there are %d of func, and %d of result", count, len(e.Result.Items))
		return []any{"evaluator", "result"}, problem
	case len(e.Expected.Items) > 0 && len(e.Expected.Items) != count:
		problem := fmt.Sprintf("there are %d of func, and %d of expected", count, len(e.Expected.Items))
		return []any{"evaluator", "expected"}, problem
	}
	for i, name := range e.Func.Items {
		if why := checkMetric(name, e.Expected.at(i)); why != "" {
			return []any{"evaluator", "expected", i}, why
		}
		if worst, best := e.Options.at(i).rewards(); worst == best {
			return []any{"evaluator", "options", i}, "min and max must differ"
		}
	}
	for i, step := range t.Config {
		if why := step.fault(); why != "" {
			return []any{"config", i}, why
		}
	}
	for i, step := range e.PostConfig {
		if why := step.fault(); why != "" {
			return []any{"evaluator", "postconfig", i}, why
		}
	}
	return nil, ""
}

func (t *Task) isInfeasible() bool { return t.Evaluator.Func.at(0) == "infeasible" }

// needsResults is false of a task that only the user's grader grades, which may fetch what it needs.
func (t *Task) needsResults() bool {
	e := t.Evaluator
	isLeftToGrader := len(e.Result.Items) == 0 && slices.Equal(e.Func.Items, []string{graderMetric})
	return !t.isInfeasible() && !isLeftToGrader
}

func (s Step) fault() string {
	switch p := s.Parameters; {
	case s.Type == "":
		return "a step needs a type"
	case s.runsCommand():
		if _, err := argvOf(p.Command, p.Shell); err != nil {
			return err.Error()
		}
	case s.Type == "open" && p.Path == "",
		s.Type == "download" && len(p.Files) == 0,
		strings.HasSuffix(s.Type, "_window") && p.WindowName == "":
		return "the step " + s.Type + " lacks its parameters"
	}
	return ""
}

func (s Step) runsCommand() bool {
	return s.Type == "execute" || s.Type == "command" || s.Type == "launch"
}

// offsetOf is just inside the value that a path leads to, or the last on the way that is there.
func offsetOf(data []byte, path []any) (offset int) {
	decoder := json.NewDecoder(bytes.NewReader(data))
	for _, wanted := range append(path, nil) {
		open, err := decoder.Token()
		offset = int(decoder.InputOffset()) - 1
		if err != nil {
			break
		}
		found := false
		for i := 0; (open == json.Delim('{') || open == json.Delim('[')) && !found && decoder.More(); i++ {
			var key any = i
			if open == json.Delim('{') {
				key, _ = decoder.Token() // The file has been parsed.
			}
			if found = key == wanted; !found {
				_ = decoder.Decode(new(json.RawMessage))
			}
		}
		if !found {
			break
		}
	}
	return offset
}

package dockerfile

import (
	"bytes"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

const (
	keptLines    = 20
	maxLineBytes = 4 << 10
)

var (
	stepLine = regexp.MustCompile(`^(?:\[\d+/\d+\] )?STEP \d+(?:/\d+)?: (.*)`)
	// These are Buildah's words for a FROM, and for a COPY or a mount, whose image it lacks.
	missingBase   = regexp.MustCompile(`^Error: .*?: (\S+): image not known$`)
	missingSource = regexp.MustCompile(`^Error: .*COPY --from=(\S+): no stage or image found with that name$`)
)

// transcript passes on what Buildah prints, and keeps what explains a failure.
type transcript struct {
	progress func(string)
	partial  []byte
	// recent are the last lines, and steps the instructions that have begun.
	recent, steps []string
}

func (t *transcript) Write(data []byte) (int, error) {
	for rest := data; len(rest) > 0; {
		at := bytes.IndexAny(rest, "\r\n")
		if at < 0 {
			t.partial = append(t.partial, rest[:min(len(rest), max(0, maxLineBytes-len(t.partial)))]...)
			break
		}
		t.partial, rest = append(t.partial, rest[:at]...), rest[at+1:]
		t.end()
	}
	return len(data), nil
}

// end takes what has come of a line as a whole one.
func (t *transcript) end() {
	line := strings.TrimSpace(string(t.partial))
	t.partial = nil
	if line == "" {
		return
	}
	t.recent = append(t.recent[max(0, len(t.recent)-keptLines+1):], line)
	if step := stepLine.FindStringSubmatch(line); step != nil {
		t.steps = append(t.steps, step[1])
	}
	if t.missingImage() == "" {
		t.progress(line)
	}
}

func (t *transcript) tail() string { return strings.Join(t.recent, "\n") }

// failure is Buildah's own error, which may take several lines.
func (t *transcript) failure() string {
	for i, line := range slices.Backward(t.recent) {
		if strings.HasPrefix(line, "Error: ") {
			return strings.TrimPrefix(strings.Join(t.recent[i:], "\n"), "Error: ")
		}
	}
	return t.tail()
}

// missingImage is the name of the image for want of which Buildah has stopped, or "".
func (t *transcript) missingImage() string {
	for _, pattern := range []*regexp.Regexp{missingBase, missingSource} {
		if len(t.recent) == 0 {
			break
		}
		if match := pattern.FindStringSubmatch(t.recent[len(t.recent)-1]); match != nil {
			return match[1]
		}
	}
	return ""
}

func squeezed(text string) string { return strings.ToLower(strings.Join(strings.Fields(text), "")) }

// failedLine finds the last step in the Dockerfile, or gives 0. Buildah prints each step, but not its line. So each is
// looked for from where the one before it was, as a line that it starts with.
func (t *transcript) failedLine(dockerfile []byte) (number int) {
	lines := strings.Split(string(dockerfile), "\n")
	from := 0
	for _, step := range t.steps {
		step = squeezed(step)
		isFrom := strings.HasPrefix(step, "from")
		at := slices.IndexFunc(lines[from:], func(line string) bool {
			line = squeezed(line)
			// A FROM is printed with its variables replaced.
			if isFrom {
				return strings.HasPrefix(line, "from") && (line == step || strings.Contains(line, "$"))
			}
			start, goesOn := strings.CutSuffix(line, `\`)
			return line == step || start != "" && (goesOn || strings.Contains(line, "<<")) && strings.HasPrefix(step, start)
		})
		if number = 0; at >= 0 {
			number = from + at + 1
			from = number
		}
	}
	return number
}

// lineNaming is the first line of a Dockerfile that has a name, or 0.
func lineNaming(dockerfile []byte, name string) int {
	return 1 + slices.IndexFunc(strings.Split(string(dockerfile), "\n"), func(line string) bool {
		return strings.Contains(line, name) && !strings.HasPrefix(strings.TrimSpace(line), "#")
	})
}

func placeOf(file string, line int) string {
	if line == 0 {
		return file
	}
	return fmt.Sprintf("%s: line %d", file, line)
}

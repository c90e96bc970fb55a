package shell

import (
	"errors"
	"runtime"
	"strings"

	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"
)

const (
	// maxLineBytes is twice what Linux lets one argument hold.
	maxLineBytes = 256 << 10
	// maxFrames bounds the parser's recursion, at some hundreds of levels of brackets.
	maxFrames = 4000
	// unknown stands for a part of a word that only a running shell could tell, such as a variable.
	unknown = "$_"
)

// ErrTooComplex means that a line is too long or too deeply nested to parse safely.
var ErrTooComplex = errors.New("the shell line is too long or too deeply nested")

// Parse parses a line as bash does, in bounded memory.
func Parse(line string) (*syntax.File, error) {
	if len(line) > maxLineBytes {
		return nil, ErrTooComplex
	}
	source := &shallowReader{rest: line}
	file, err := syntax.NewParser().Parse(source, "")
	if source.tooDeep {
		return nil, ErrTooComplex
	}
	return file, err
}

// shallowReader ends its text early once it is read from too deep a stack. The parser has no limit on its recursion,
// and a stack that overflows ends the whole process.
type shallowReader struct {
	rest    string
	tooDeep bool
}

func (r *shallowReader) Read(p []byte) (int, error) {
	var frame [1]uintptr
	if runtime.Callers(maxFrames, frame[:]) > 0 {
		r.tooDeep = true
		return 0, ErrTooComplex
	}
	n, err := strings.NewReader(r.rest).Read(p)
	r.rest = r.rest[n:]
	return n, err
}

// unquote gives a word as the program gets it.
func unquote(word *syntax.Word) string {
	var text strings.Builder
	for _, part := range word.Parts {
		switch part := part.(type) {
		case *syntax.Lit:
			text.WriteString(unescape(part.Value, ""))
		case *syntax.SglQuoted:
			text.WriteString(singleQuoted(part))
		case *syntax.DblQuoted:
			text.WriteString(doubleQuoted(part.Parts))
		default:
			text.WriteString(unknown)
		}
	}
	return text.String()
}

func singleQuoted(part *syntax.SglQuoted) string {
	if !part.Dollar {
		return part.Value
	}
	text, _, err := expand.Format(&expand.Config{}, part.Value, nil)
	if err != nil {
		return part.Value
	}
	return text
}

func doubleQuoted(parts []syntax.WordPart) string {
	var text strings.Builder
	for _, part := range parts {
		if literal, ok := part.(*syntax.Lit); ok {
			text.WriteString(unescape(literal.Value, "$`\"\\"))
		} else {
			text.WriteString(unknown)
		}
	}
	return text.String()
}

// unescape removes the backslash before each of the given characters, or with none given before any.
func unescape(text, escapable string) string {
	var plain strings.Builder
	for i := 0; i < len(text); i++ {
		if text[i] == '\\' && i+1 < len(text) && (escapable == "" || strings.IndexByte(escapable, text[i+1]) >= 0) {
			i++
		}
		plain.WriteByte(text[i])
	}
	return plain.String()
}

package typing

import (
	"regexp"
	"slices"
	"strings"
)

// pythonToken matches a string, a comment, a name or a number, or else any one character.
var pythonToken = regexp.MustCompile(`(?s)^(?:'''(?:\\.|[^\\])*?'''|"""(?:\\.|[^\\])*?"""` +
	`|'(?:\\.|[^\\'\n])*'|"(?:\\.|[^\\"\n])*"|#[^\n]*|[\pL\pN_]+|.)`)

var (
	// keyCalls take the names of keys and buttons, which the journal has in full for any door.
	keyCalls = []string{"press", "hotkey", "keyDown", "keyUp", "hold", "click", "mouseDown", "mouseUp"}
	// textCalls take text, which a number or a bare word may be too.
	textCalls = []string{"write", "typewrite", "type", "copy"}
	keyName   = regexp.MustCompile(`^.([a-z]{1,16}|f?\d{1,2}|.).$`)
	word      = regexp.MustCompile(`^[\pL\pN_]`)
)

// maxPythonBytes bounds the code that is read. The journal would cut longer code anyway.
const maxPythonBytes = 16 << 10

// hidePython puts a length in place of each comment, each string but a key's name, and the arguments of each call
// that types. Code whose quotes do not pair is hidden whole, since what is text in it cannot be told.
func hidePython(code string) string {
	if len(code) > maxPythonBytes {
		return hidden(code)
	}
	var shown strings.Builder
	// calls has the token before each parenthesis that is open.
	var calls []string
	previous := ""
	for rest := code; rest != ""; {
		token := pythonToken.FindString(rest)
		rest = rest[len(token):]
		isString := token[0] == '\'' || token[0] == '"'
		if isString && (len(token) == 1 || word.MatchString(rest)) {
			return hidden(code)
		}
		inText := slices.ContainsFunc(calls, func(call string) bool { return slices.Contains(textCalls, call) })
		inKeys := len(calls) > 0 && slices.Contains(keyCalls, calls[len(calls)-1])
		switch {
		case isString && inKeys && !inText && keyName.MatchString(token):
			shown.WriteString(token)
		case isString:
			shown.WriteString(hidden(strings.Trim(token, token[:1])))
		case token[0] == '#':
			shown.WriteString("#" + hidden(token[1:]))
		case inText && word.MatchString(token) && !strings.HasPrefix(rest, "="):
			shown.WriteString(hidden(token))
		default:
			shown.WriteString(token)
		}
		if token == "(" {
			calls = append(calls, previous)
		} else if token == ")" && len(calls) > 0 {
			calls = calls[:len(calls)-1]
		}
		if token != " " {
			previous = token
		}
	}
	return shown.String()
}

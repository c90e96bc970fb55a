// Package shell finds the programs that a command runs, through quotes, shells and wrappers such as sudo. It runs
// nothing, so it does not see through variables, aliases or scripts. Where it is unsure, it finds too much.
package shell

import (
	"errors"
	"path"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// Joiners are the characters with which a shell can start another command.
const Joiners = "\n\r;&|()`"

// These bound the work on one command.
const (
	maxFound      = 20_000
	maxFoundBytes = 4 << 20
	maxParsed     = 2 * maxLineBytes
	maxWrapping   = 32
)

// Command is a shell's Line, or else the Argv of a program that is run directly. Stdin is optional.
type Command struct {
	Line  string
	Argv  []string
	Stdin string
}

// Found is what a command runs.
type Found struct {
	// Programs has the argv of each, wrappers included. None is empty.
	Programs [][]string
	// Pieces has the text between the Joiners of each line, as it was written.
	Pieces []string
	// TooComplex means that the search stopped at a bound, and there may be more.
	TooComplex bool
}

// Find lists what a command runs.
func Find(command Command) Found {
	var f finder
	if len(command.Argv) > 0 {
		f.addProgram(command.Argv, command.Stdin)
	} else {
		f.addLine(command.Line, command.Stdin)
	}
	return f.Found
}

// RunsStdin reports whether a command may run its standard input as a script.
func RunsStdin(command Command) bool {
	// The script itself is not needed to tell, and may be long.
	const marker = "standard-input"
	command.Stdin = marker
	return slices.Contains(Find(command).Pieces, marker)
}

type finder struct {
	Found
	foundBytes, parsedBytes int
	// wrapping is how many shells and wrappers are around what is being read.
	wrapping int
}

// spend counts text that is about to be kept, and reports whether the search may go on.
func (f *finder) spend(texts ...string) bool {
	for _, text := range texts {
		f.foundBytes += len(text) + 1
	}
	if f.foundBytes > maxFoundBytes || f.parsedBytes > maxParsed || f.wrapping > maxWrapping ||
		len(f.Programs)+len(f.Pieces) > maxFound {
		f.TooComplex = true
	}
	return !f.TooComplex
}

func (f *finder) addLine(line, stdin string) {
	f.parsedBytes += len(line)
	if !f.spend() {
		return
	}
	file, err := Parse(line)
	if errors.Is(err, ErrTooComplex) {
		f.TooComplex = true
		return
	}
	for piece := range strings.FieldsFuncSeq(line, func(r rune) bool { return strings.ContainsRune(Joiners, r) }) {
		if !f.spend(piece) {
			return
		}
		f.Pieces = append(f.Pieces, piece)
		if err != nil {
			// A shell runs the commands that come before a syntax error.
			f.addRoughly(piece)
		}
	}
	if err != nil || f.TooComplex {
		return
	}
	syntax.Walk(file, func(node syntax.Node) bool {
		if statement, ok := node.(*syntax.Stmt); ok {
			f.addStatement(statement, stdin)
		}
		return !f.TooComplex
	})
}

var (
	dropQuotes = strings.NewReplacer(`"`, "", `'`, "", `\`, "")
	// keywords can come before a command, and so can the option that makes a shell run one.
	keywords = []string{"if", "then", "else", "elif", "while", "until", "do", "!", "{", "-c", "-lc"}
)

// addRoughly reads a piece of a line that does not parse, as words with their quotes dropped.
func (f *finder) addRoughly(piece string) {
	words := strings.Fields(dropQuotes.Replace(piece))
	for i := range words {
		if i == 0 || slices.Contains(keywords, words[i-1]) || strings.Contains(words[i-1], "=") {
			f.addProgram(words[i:], "")
		}
	}
}

func (f *finder) addStatement(statement *syntax.Stmt, stdin string) {
	call, ok := statement.Cmd.(*syntax.CallExpr)
	if !ok {
		return
	}
	for _, redirect := range statement.Redirs {
		if redirect.Op == syntax.WordHdoc {
			stdin = unquote(redirect.Word)
		} else if redirect.Hdoc != nil {
			stdin = doubleQuoted(redirect.Hdoc.Parts)
		}
	}
	argv := make([]string, len(call.Args))
	for i, word := range call.Args {
		argv[i] = unquote(word)
	}
	f.addProgram(argv, stdin)
}

func (f *finder) addProgram(argv []string, stdin string) {
	if len(argv) == 0 || f.TooComplex || !f.spend(argv...) {
		return
	}
	f.Programs = append(f.Programs, argv)
	f.wrapping++
	defer func() { f.wrapping-- }()
	if isShell(argv[0]) {
		f.addShell(parseShellArgs(argv[1:]), stdin)
	} else if w, ok := wrappers[path.Base(argv[0])]; ok {
		f.addWrapped(w, argv[1:], stdin)
	}
}

func (f *finder) addShell(args shellArgs, stdin string) {
	switch {
	case args.hasLine && len(args.operands) > 0:
		line := args.operands[0]
		f.addLine(line, stdin)
		// The operands after the line are its $0, $1 and so on, which it may run as they are.
		if strings.Contains(line, "$@") || strings.Contains(line, "$*") {
			f.addProgram(args.operands[1:], stdin)
			f.addProgram(args.operands[min(2, len(args.operands)):], stdin)
		}
	case args.readsStdin && stdin != "":
		f.addLine(stdin, "")
	}
}

func (f *finder) addWrapped(w wrapper, args []string, stdin string) {
	for _, line := range w.lines(args) {
		f.addLine(line, stdin)
	}
	for _, start := range w.starts(args) {
		if f.TooComplex {
			return
		}
		if w.joins {
			f.addLine(strings.Join(args[start:], " "), stdin)
		} else {
			f.addProgram(args[start:], stdin)
		}
	}
}

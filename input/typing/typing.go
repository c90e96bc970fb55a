// Package typing hides the text in a command that types it. OSWorld's and E2B's clients have no action for typing:
// they run pyautogui or xdotool, with the text in the command.
package typing

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"
)

var (
	// typist matches a use of a program or a module that types or pastes.
	typist = regexp.MustCompile(`(?s)\b(pyautogui|pyperclip|pynput)(\.[A-Za-z_]|\s+import\b)` +
		`|import[^\n;]*\b(pyautogui|pyperclip|pynput)\b|\bxdotool\b.*\btype\b`)
	python = regexp.MustCompile(`^python[\d.]*$`)
	// plainWord can be shown at the start of a command. It is a program's name or an option.
	plainWord = regexp.MustCompile(`^[\w./-]+$`)
)

// Types reports whether a command may type text. Give a shell's line, or arguments with spaces between.
func Types(command string) bool { return typist.MatchString(command) }

func hidden(text string) string { return fmt.Sprintf("<%d characters>", utf8.RuneCountInString(text)) }

// HideLine keeps only the program's name of a shell line. Quotes within quotes leave no sure way to find the text.
func HideLine(line string) string {
	program, rest, _ := strings.Cut(line, " ")
	if !plainWord.MatchString(program) {
		return hidden(line)
	}
	return program + " " + hidden(rest)
}

// HideArgv keeps a program's name. Of python -c CODE it also keeps the code, without its strings and comments.
func HideArgv(argv []string) []string {
	shown := slices.Clone(argv)
	for i := 1; i < len(argv); i++ {
		switch {
		case i == 1 && argv[1] == "-c":
		case i == 2 && argv[1] == "-c" && python.MatchString(path.Base(argv[0])):
			shown[i] = hidePython(argv[i])
		default:
			shown[i] = hidden(argv[i])
		}
	}
	if !plainWord.MatchString(argv[0]) {
		shown[0] = hidden(argv[0])
	}
	return shown
}

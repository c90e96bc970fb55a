package journal

import (
	"encoding/json"
	"fmt"
)

// maxText bounds a command line, or any other text of a caller's, in an entry.
const maxText = 16 << 10

// Args are an operation's arguments, as an entry may have them.
type Args = map[string]any

// ArgsOf gives a struct's fields as its JSON has them.
func ArgsOf(value any) (args Args) {
	data, _ := json.Marshal(value) // Its fields are plain.
	_ = json.Unmarshal(data, &args)
	return args
}

// Shorten cuts a caller's text to what an entry may have.
func Shorten(text string) string {
	if len(text) > maxText {
		return fmt.Sprintf("%s… (%d bytes)", text[:maxText], len(text))
	}
	return text
}

// Lengths is an environment as an entry may have it: without the values.
func Lengths(env map[string]string) map[string]int {
	lengths := make(map[string]int, len(env))
	for name, value := range env {
		lengths[name] = len(value)
	}
	return lengths
}

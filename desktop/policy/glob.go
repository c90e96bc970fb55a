package policy

import "strings"

// matches reports whether a pattern, in which * stands for any text, matches the whole of a text.
// A compiled regular expression would take a hundred times the pattern's size, and a policy may have many.
func matches(pattern, text string) bool {
	prefix, pattern, hasStar := strings.Cut(pattern, "*")
	if !hasStar {
		return prefix == text
	}
	text, found := strings.CutPrefix(text, prefix)
	for found {
		var literal string
		literal, pattern, hasStar = strings.Cut(pattern, "*")
		if !hasStar {
			return strings.HasSuffix(text, literal)
		}
		_, text, found = strings.Cut(text, literal)
	}
	return false
}

// matchesExcept is matches where * stands for none of the characters in special. The pattern and the text must then
// have the same ones in the same order, and match between them.
func matchesExcept(pattern, text, special string) bool {
	for {
		inPattern := strings.IndexAny(pattern, special)
		inText := strings.IndexAny(text, special)
		if inPattern < 0 || inText < 0 {
			return inPattern == inText && matches(pattern, text)
		}
		if pattern[inPattern] != text[inText] || !matches(pattern[:inPattern], text[:inText]) {
			return false
		}
		pattern, text = pattern[inPattern+1:], text[inText+1:]
	}
}

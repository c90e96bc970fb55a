package proto

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
)

// MaxValues bounds the items and fields of one JSON or YAML document. A limit on bytes is not enough, since a value
// of two bytes can become a struct of hundreds.
const MaxValues = 100_000

// CheckJSON refuses JSON that is nested too deeply or has too many values. It allocates nothing, so it is safe to
// call before a decoder, and leaves the grammar to that.
func CheckJSON(data []byte, maxNesting int) error {
	depth, values := 0, 0
	inString := false
	for i := 0; i < len(data); i++ {
		switch c := data[i]; {
		case c == '"':
			inString = !inString
		case inString && c == '\\':
			i++
		case inString:
		case c == '{' || c == '[':
			depth++
			values++
		case c == '}' || c == ']':
			depth--
		case c == ',':
			values++
		}
		if depth > maxNesting {
			return Errorf(TooLarge, "the JSON's nesting is past the limit of %d levels", maxNesting)
		}
		if values > MaxValues {
			return Errorf(TooLarge, "the JSON's items and fields are past the limit of %d", MaxValues)
		}
	}
	return nil
}

// DecodeForeign reads JSON in another product's format. It has Decode's bounds, and ignores unknown fields.
func DecodeForeign(data []byte, v any) error {
	if err := CheckJSON(data, DefaultLimits().Nesting); err != nil {
		return err
	}
	return json.Unmarshal(data, v)
}

// MaxDocumentBytes bounds a file that a person writes: a configuration, a recipe, a suite's settings or a task.
const MaxDocumentBytes = 4 << 20

// CheckDocumentSize refuses such a file if it is too long.
func CheckDocumentSize(data []byte) error {
	if len(data) > MaxDocumentBytes {
		return Errorf(TooLarge, "the file is past the limit of %d MiB", MaxDocumentBytes>>20)
	}
	return nil
}

// ReadDocument reads such a file, and stops reading at the limit.
func ReadDocument(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, MaxDocumentBytes+1))
	if err != nil {
		return nil, err
	}
	if err := CheckDocumentSize(data); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return data, nil
}

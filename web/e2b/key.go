package e2b

import (
	"encoding/hex"
	"strings"
)

// tokenOf takes a Carrel token as it is, or in hexadecimal after "e2b_", which is the only form that the Python SDK accepts.
func tokenOf(key string) string {
	digits, isWrapped := strings.CutPrefix(key, "e2b_")
	if token, err := hex.DecodeString(digits); isWrapped && err == nil {
		return string(token)
	}
	return key
}

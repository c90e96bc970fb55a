package proto

import (
	"maps"
	"strings"
	"time"
)

// MaxSeconds is ten years. It bounds every length of time in a request, so that none overflows.
const MaxSeconds = 10 * 365 * 24 * 60 * 60

const (
	maxLabels    = 64
	maxLabelSize = 1024
	maxPath      = 4096
)

// Milliseconds is the length of time in a field whose name ends in _ms.
func Milliseconds(ms int) time.Duration { return time.Duration(ms) * time.Millisecond }

// CheckRange refuses a field's number unless it is from least to most.
func CheckRange(field string, n, least, most int) error {
	if n < least || n > most {
		return Errorf(Invalid, "%s %d is outside the limit of %d to %d", field, n, least, most)
	}
	return nil
}

// CheckWait refuses a time to wait that is negative, or past the limit.
func CheckWait(field string, ms int, limits Limits) error {
	return CheckRange(field, ms, 0, limits.WaitMS)
}

// CheckClock refuses an unknown way to set a guest's clock. An empty one is the default.
func CheckClock(clock string) error {
	if clock != "" && clock != ClockHost && clock != ClockKeep {
		return Errorf(Invalid, "clock must be host or keep, not %s", Quote(clock))
	}
	return nil
}

// CheckPath refuses a path that no guest could have.
func CheckPath(field, path string) error {
	switch {
	case path == "":
		return Errorf(Invalid, "%s is required", field)
	case strings.ContainsRune(path, 0):
		return Errorf(Invalid, "%s %s holds a NUL character", field, Quote(path))
	case len(path) > maxPath:
		return Errorf(Invalid, "%s is past Linux's limit of %d bytes", field, maxPath)
	}
	return nil
}

// CheckLabels refuses labels that are too many, too long, or that no selector could name.
func CheckLabels(labels map[string]string) error {
	if len(labels) > maxLabels {
		return Errorf(TooLarge, "%d labels are past the limit of %d", len(labels), maxLabels)
	}
	for key, value := range labels {
		if key == "" || strings.Contains(key, "=") || len(key)+len(value) > maxLabelSize {
			return Errorf(Invalid,
				"label %s must have a key with no =, and at most %d bytes with its value", Quote(key), maxLabelSize)
		}
	}
	return nil
}

// HasLabels reports whether labels meets every selector: key=value, or a key alone for any value.
func HasLabels(labels map[string]string, selectors []string) bool {
	for _, selector := range selectors {
		key, want, exact := strings.Cut(selector, "=")
		value, present := labels[key]
		if !present || exact && value != want {
			return false
		}
	}
	return true
}

// Merge lays one set of variables, labels or arguments over another. The result is a new map, and never nil.
func Merge[V any](base, over map[string]V) map[string]V {
	merged := make(map[string]V, len(base)+len(over))
	maps.Copy(merged, base)
	maps.Copy(merged, over)
	return merged
}

// The actors in the journal that hold no credential.
const (
	// ServerActor does what no one has asked for.
	ServerActor = "carrel"
	// GuestActor opens connections.
	GuestActor = "guest"
)

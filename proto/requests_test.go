package proto

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestARequestThatIsWrongInItselfIsRefusedWithItsCause(t *testing.T) {
	limits := Limits{ForkCount: 4}
	for cause, err := range map[string]error{
		"not both":              CreateSession{Image: "a", Snapshot: "b"}.Check(limits),
		"needs a snapshot":      CreateSession{Clock: ClockKeep}.Check(limits),
		"limit of 4 children":   Fork{Count: new(5)}.Check(limits),
		"count 0":               Fork{Count: new(0)}.Check(limits),
		"no control characters": CreateSnapshot{Name: "a\nb"}.Check(),
		"which snapshot":        Restore{}.Check(limits),
		`and not "setuid"`:      WriteVolume{Name: "a", Path: "b", Keep: []string{"setuid"}}.Check(),
		"2000 bytes":            AskForHelp{Reason: strings.Repeat("a", 2001)}.Check(limits),
		"session or labels":     Purge{Session: "a", Labels: []string{"b=c"}}.Check(),
	} {
		require.ErrorContains(t, err, cause)
	}
	require.NoError(t, CreateSession{}.Check(limits))
	require.NoError(t, Fork{}.Check(limits))
	require.Equal(t, 1, Fork{}.Children())
}

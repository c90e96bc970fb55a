package command

import (
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/carrel-vm/carrel/desktop/vm/agent"
	"github.com/carrel-vm/carrel/proto"
)

func TestOnlyACommandInTheForegroundHasATimeLimitUnasked(t *testing.T) {
	limits := proto.DefaultLimits()
	timeoutOf := func(r proto.Exec, mode Mode) time.Duration {
		r.Command = "true"
		planned, err := Plan(r, mode, limits)
		require.NoError(t, err)
		return planned.Timeout
	}
	require.Equal(t, proto.Milliseconds(limits.ExecTimeoutMS), timeoutOf(proto.Exec{}, Foreground))
	require.Zero(t, timeoutOf(proto.Exec{}, Background))
	require.Zero(t, timeoutOf(proto.Exec{TimeoutMS: new(0)}, Foreground))
	require.Equal(t, time.Second, timeoutOf(proto.Exec{TimeoutMS: new(1000)}, Background))
}

func TestALineThatStartsWithADashIsNoOptionOfTheShells(t *testing.T) {
	for _, mode := range []Mode{Foreground, Background, Lingering} {
		planned, err := Plan(proto.Exec{Command: "--version"}, mode, proto.DefaultLimits())
		require.NoError(t, err)
		require.Equal(t, []string{"--", "--version"}, planned.Argv[len(planned.Argv)-2:])
	}
}

func TestABadRequestIsRefused(t *testing.T) {
	for want, request := range map[string]proto.Exec{
		"command or argv": {},
		"and not both":    {Command: "a", Argv: []string{"a"}},
		"timeout_ms -1":   {Command: "a", TimeoutMS: new(-1)},
		"rows 0":          {Command: "a", PTY: &proto.TerminalSize{Cols: 80}},
	} {
		_, err := Plan(request, Foreground, proto.DefaultLimits())
		require.ErrorContains(t, err, want)
	}
}

func gatherStdout(t require.TestingT, limit int, data []byte, chunk int) proto.ExecResult {
	result, err := Gather(limit, func(emit agent.Emit) error {
		for part := range slices.Chunk(data, chunk) {
			require.NoError(t, emit(proto.ProcessEvent{Type: proto.EventStdout, Data: part}))
		}
		return nil
	})
	require.NoError(t, err)
	return result
}

func TestTextIsCutAtTheLimitAndBetweenCharacters(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text, limit := rapid.String().Draw(t, "text"), rapid.IntRange(0, 40).Draw(t, "limit")
		result := gatherStdout(t, limit, []byte(text), rapid.IntRange(1, 9).Draw(t, "chunk"))
		require.True(t, strings.HasPrefix(text, result.Stdout) && utf8.ValidString(result.Stdout))
		require.Equal(t, len(text) > limit, result.Truncated)
		require.LessOrEqual(t, len(result.Stdout), limit)
		require.Less(t, min(len(text), limit)-len(result.Stdout), utf8.UTFMax)
		require.Nil(t, result.StdoutBytes)
	})
}

func TestOutputThatIsNotTextAlsoComesAsBytes(t *testing.T) {
	data := []byte("a\xff")
	require.Equal(t, data, gatherStdout(t, 10, data, 1).StdoutBytes)
}

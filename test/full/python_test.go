//go:build full

package full

import (
	"encoding/xml"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/test/rig"
)

// regressionTests runs those of Python's own tests that face the system, and prints a report of each case.
const regressionTests = `cd; python3 -m test --tempdir ~/work --junit-xml report.xml test_os test_posix test_fcntl test_ioctl test_resource test_stat test_shutil ` +
	`test_tempfile test_glob test_fileio test_mmap test_pty test_openpty test_termios test_select test_poll test_epoll test_pwd test_grp test_locale ` +
	`test_time test_uuid test_syslog test_socket test_signal >log 2>&1; tail -20 log; echo REPORT; cat report.xml`

// lateStatement matches the failure of a case that allows 1 ms between two statements, which no busy host can promise.
var lateStatement = regexp.MustCompile(`(?s)in test_timerfd_.*\nAssertionError: \S+ (not (greater|less) than|!= \S+ within) `)

// timersAreNotEarly checks what those cases are after. It reads the clock before it sets a timer, so a delay cannot fail it.
const timersAreNotEarly = `
import os, time
for flags in 0, os.TFD_TIMER_ABSTIME:
    timer, due = os.timerfd_create(time.CLOCK_REALTIME), time.time_ns() + 10**9
    os.timerfd_settime_ns(timer, flags=flags, initial=due if flags else 10**9)
    print(int.from_bytes(os.read(timer, 8), "little"), time.time_ns() >= due)
`

// outcomes gives for each case "passed", "skipped" or "failed", and what it said.
func outcomes(t *testing.T, output string) (of, said map[string]string) {
	log, report, found := strings.Cut(output, "REPORT")
	require.True(t, found, output)
	t.Log(log)
	var parsed struct {
		Cases []struct {
			Name    string  `xml:"name,attr"`
			Skipped *string `xml:"skipped"`
			Failure *string `xml:"failure"`
			Error   *string `xml:"error"`
		} `xml:"testsuite>testcase"`
	}
	require.NoError(t, xml.Unmarshal([]byte(report), &parsed))
	of, said = map[string]string{}, map[string]string{}
	for _, c := range parsed.Cases {
		of[c.Name] = "passed"
		for text, outcome := range map[*string]string{c.Skipped: "skipped", c.Failure: "failed", c.Error: "failed"} {
			if text != nil {
				of[c.Name], said[c.Name] = outcome, *text
			}
		}
	}
	return of, said
}

func TestPythonsOwnTestsPassInASessionIfTheyDoOnAPlainVM(t *testing.T) {
	wait := startPlainVM(t, regressionTests)
	server := must(rig.NewServer(rig.Path("bin", "carrel"), ""))(t)
	defer func() { require.NoError(t, server.Close()) }()
	require.NoError(t, server.Start())
	ctx := t.Context()
	shape := proto.Shape{CPUs: 1, MemoryMB: 1024}
	const recipe = "{name: test-regression, packages: [libpython3.13-testsuite]}"
	must(server.BuildImage(ctx, proto.BuildImage{Recipe: recipe, Shape: shape}, nil))(t)
	s := must(server.Create(ctx, proto.CreateSession{Image: "test-regression", Shape: shape}))(t)
	result := must(s.Exec(ctx, proto.Exec{Command: regressionTests, TimeoutMS: new(0)}))(t)
	ours, said := outcomes(t, result.Stdout)
	timers := must(s.Exec(ctx, proto.Exec{Argv: []string{"python3", "-c", timersAreNotEarly}}))(t)
	require.Equal(t, "1 True\n1 True\n", timers.Stdout, timers.Stderr)
	theirs, _ := outcomes(t, wait())

	passed := 0
	for name, outcome := range theirs {
		if outcome != "passed" {
			continue
		}
		passed++
		if ours[name] != outcome && !lateStatement.MatchString(said[name]) {
			t.Errorf("%s is %q in a session: %s", name, ours[name], said[name])
		}
	}
	t.Logf("%d of %d cases pass on the plain VM", passed, len(theirs))
	require.Greater(t, passed, 1000)
}

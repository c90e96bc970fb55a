package state

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/carrel-vm/carrel/proto"
)

var (
	now    = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	past   = now.Add(-time.Hour)
	states = []proto.State{proto.Running, proto.Paused, proto.Stopped, proto.Failed, proto.Lost}
)

// expected has, for each event, the state that it leaves each of the states in, or - if it is refused.
// It then says whether a freeze refuses it, and whether another's takeover does.
var expected = map[Kind]string{
	//             running paused  stopped failed  lost
	Pause:        "paused  paused  -       -       -",
	Resume:       "running running running -       running frozen",
	Wake:         "-       -       -       -       -       frozen",
	Restore:      "running running running running running frozen",
	Reboot:       "running paused  stopped failed  lost    frozen",
	Halted:       "running -       -       -       -",
	Booted:       "running running running running running frozen",
	RebootFailed: "running paused  stopped failed  lost",
	PowerOff:     "stopped -       -       -       -",
	Fail:         "failed  failed  failed  failed  failed",
	Lose:         "lost    lost    lost    lost    lost",
	Recall:       "-       paused  -       -       paused",
	Freeze:       "running paused  stopped failed  lost",
	Thaw:         "running paused  stopped failed  lost",
	TakeOver:     "running paused  stopped failed  lost    takeover",
	HandBack:     "running paused  stopped failed  lost    takeover",
	LoseControl:  "running paused  stopped failed  lost    takeover",
	Sleep:        "paused  -       -       -       -",
	Idle:         "paused  -       -       -       -       frozen takeover",
	Displace:     "paused  -       -       -       -",
	Settle:       "running paused  stopped failed  lost",
	LeaseEnd:     "paused  -       -       -       -       frozen takeover",
	Expire:       "running paused  stopped failed  lost    frozen takeover",
}

// eachStatus visits every state, frozen or not, taken over or not.
func eachStatus(visit func(column int, s Status)) {
	for column, state := range states {
		for _, frozen := range []bool{false, true} {
			for _, person := range []string{"", "person:ada"} {
				visit(column, Status{ID: "s", State: state, Frozen: frozen, Control: proto.Control{Person: person}})
			}
		}
	}
}

func TestEveryEventInEveryStatus(t *testing.T) {
	for kind := None + 1; kind < kinds; kind++ {
		row := expected[kind]
		require.NotEmpty(t, row, "event %d has no expectation", kind)
		eachStatus(func(column int, before Status) {
			want, name := strings.Fields(row)[column], fmt.Sprintf("event %d on %+v", kind, before)
			var refusal proto.Code
			switch {
			case before.Frozen && strings.Contains(row, "frozen"):
				refusal = proto.Frozen
			case want == "-":
				refusal = proto.Conflict
			case before.Control.Person != "" && strings.Contains(row, "takeover"):
				refusal = proto.HumanInControl
			}
			after, err := Apply(before, Event{Kind: kind, At: now, Person: "person:bob"})
			require.Equal(t, refusal, proto.CodeOf(err), name)
			if err != nil {
				require.Equal(t, before, after, name)
				return
			}
			require.EqualValues(t, want, after.State, name)
			require.Equal(t, kind == Freeze || before.Frozen && kind != Thaw, after.Frozen, name)
			if kind != TakeOver && kind != HandBack && kind != LoseControl && kind != Lose {
				require.Equal(t, before.Control, after.Control, name)
			}
		})
	}
}

func after(t *testing.T, s Status, kinds ...Kind) Status {
	t.Helper()
	for _, kind := range kinds {
		var err error
		s, err = Apply(s, Event{Kind: kind, At: now, Person: "person:ada"})
		require.NoError(t, err)
	}
	return s
}

func TestOnlyAHandBackAnswersARequestForHelp(t *testing.T) {
	asking := Status{State: proto.Running, Control: proto.Control{Help: new("sign in")}}
	require.Zero(t, after(t, asking, TakeOver, HandBack).Control)
	for _, kinds := range [][]Kind{{HandBack}, {TakeOver, LoseControl}, {TakeOver, Lose}} {
		require.Equal(t, asking.Control, after(t, asking, kinds...).Control)
	}
}

func TestOnlyAPauseThatNoOneAskedForEndsOnUse(t *testing.T) {
	s, wake := Status{State: proto.Running}, Event{Kind: Wake}
	for _, unasked := range []Kind{Sleep, Idle, Displace} {
		require.NoError(t, Check(after(t, s, unasked), wake))
		require.Equal(t, proto.Conflict, proto.CodeOf(Check(after(t, s, unasked, Pause), wake)))
	}
	require.Error(t, Check(after(t, s, LeaseEnd), wake))
	s.IdleSeconds = 5
	require.NoError(t, Check(after(t, s, Pause), wake))
	require.Error(t, Check(after(t, s, PowerOff), wake))
}

func TestARebootSaysHowTheSystemEnded(t *testing.T) {
	s := Status{State: proto.Running}
	require.Equal(t, proto.ShutdownClean, after(t, s, Reboot, Halted, Booted).Shutdown)
	require.Equal(t, proto.ShutdownClean, after(t, s, Reboot, Halted, Reboot, Booted).Shutdown,
		"a later server finished it")
	require.Equal(t, proto.ShutdownClean, after(t, s, Halted, PowerOff, Reboot, Booted).Shutdown)
	require.Equal(t, proto.ShutdownPowerCut, after(t, s, Reboot, Halted, Booted, Reboot, Booted).Shutdown)
	require.Equal(t, proto.ShutdownPowerCut, after(t, s, Fail, Reboot, Booted).Shutdown)
}

func due(s Status, u Usage) string {
	e, at := Due(s, u, now)
	if e.Kind == None {
		return "nothing"
	}
	return fmt.Sprint(e.Reason, " in ", max(0, at.Sub(now)))
}

func TestNothingEndsAFrozenSessionOrOneThatAPersonHolds(t *testing.T) {
	usage := Usage{LastUsed: past, CommandEnded: true, PersonSeen: now}
	for reason, end := range map[string]func(*Status){
		"one shot": func(s *Status) { s.OneShot = true },
		"ttl":      func(s *Status) { s.ExpiresAt = &past },
		"lease":    func(s *Status) { s.Lease = NewLease(1, proto.LeaseDelete, past) },
		"idle":     func(s *Status) { s.IdleSeconds = 1 },
	} {
		eachStatus(func(_ int, s Status) {
			end(&s)
			want := reason + " in 0s"
			switch {
			case s.Control.Person != "":
				want = "absent in 5m0s"
			case s.Frozen, reason == "idle" && s.State != proto.Running, reason == "lease" && s.State == proto.Paused:
				want = "nothing"
			}
			require.Equal(t, want, due(s, usage), "%s on %+v", reason, s)
		})
	}
}

func TestWhatWaitedHappensAfterTheHandBackOrTheThaw(t *testing.T) {
	s, usage := Status{State: proto.Running, Lease: NewLease(1, proto.LeasePause, past)}, Usage{CommandEnded: true}
	require.Equal(t, "absent in 5m0s", due(after(t, s, TakeOver), usage))
	require.Equal(t, "lease in 0s", due(after(t, s, TakeOver, HandBack), usage))
	require.Equal(t, "lease in 1s", due(after(t, s, Pause, Resume), usage))
	s.Lease = nil
	require.Equal(t, "credential ended in 0s", due(after(t, s, TakeOver), Usage{PersonLapsed: true}))
	require.Equal(t, "nothing", due(after(t, s, Reboot, Freeze, PowerOff), usage))
	require.Equal(t, "it was cut off in 0s", due(after(t, s, Reboot, Freeze, PowerOff, Thaw), usage))
	s.OneShot = true
	require.Equal(t, "nothing", due(after(t, s, Freeze, Thaw), usage), "the evidence stays")
}

func TestNoHistoryBreaksTheInvariants(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := Status{State: proto.Running, OneShot: rapid.Bool().Draw(t, "one shot"), IdleSeconds: 1, ExpiresAt: &now}
		for _, kind := range rapid.SliceOf(rapid.IntRange(1, int(kinds)-1)).Draw(t, "events") {
			before := s
			s, _ = Apply(s, Event{Kind: Kind(kind), At: now, Person: "person:ada"})
			started := before.State != proto.Running && s.State == proto.Running
			require.False(t, before.Frozen && started, "a frozen session started")
			require.False(t, s.State != proto.Paused && (s.WakeOnUse || s.Displaced))
			require.False(t, s.Frozen && s.OneShot)
			if e, _ := Due(s, Usage{CommandEnded: true}, now); e.Kind != None {
				require.NoError(t, Check(s, e))
			}
		}
	})
}

func TestALeaseThatDeletesSparesOnlyASessionThatWasStoppedInPlaceOfAPause(t *testing.T) {
	now := time.Now()
	for reason, want := range map[string]Kind{ReasonShutDown: None, "its guest powered off": Expire} {
		s := Status{State: proto.Stopped, Reason: reason, Lease: NewLease(1, proto.LeaseDelete, now.Add(-time.Hour))}
		due, _ := Due(s, Usage{}, now)
		require.Equal(t, want, due.Kind, reason)
	}
}

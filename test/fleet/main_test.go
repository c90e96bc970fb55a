//go:build full

// Package fleet tests two nodes and two gateways, with real VMs, on a real API server and store.
package fleet

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/proto"
	carrel "github.com/carrel-vm/carrel/sdk/go"
	"github.com/carrel-vm/carrel/test/rig"
	"github.com/carrel-vm/carrel/test/rig/cluster"
	"github.com/carrel-vm/carrel/test/rig/expect"
)

// The tests share one fleet, run one at a time, and each leaves it whole. Only node a starts with any images.
var (
	parts       *cluster.Cluster
	a, b        *cluster.Member
	left, right *cluster.Member
)

const leaseSeconds = 16

func TestMain(m *testing.M) {
	err, code := start(), 1
	if err == nil {
		code = m.Run()
	}
	if err = errors.Join(err, parts.Close()); err != nil {
		fmt.Println(err)
		code = 1
	}
	os.Exit(code)
}

func start() (err error) {
	if parts, err = cluster.Start(fmt.Sprint("leaseSeconds=", leaseSeconds), "gateway.plaintext=true"); err != nil {
		return err
	}
	binary := rig.Path(".cache", "bin", "carrel-race")
	// Node a sums and uploads the templates, which is slow under the race detector.
	binaryOfA := rig.Path("bin", "carrel")
	if os.Getenv("CARREL_SOAK") != "" {
		binaryOfA = binary
	}
	const node = "capacity: {memory_mb: 4096}" + rig.QuickGuests
	var errs [4]error
	a, errs[0] = parts.AddNode(binaryOfA, "a", true, node)
	b, errs[1] = parts.AddNode(binary, "b", false, node)
	left, errs[2] = parts.Add(binary, "gateway", "left", "")
	right, errs[3] = parts.Add(binary, "gateway", "right", "")
	if err := errors.Join(errs[:]...); err != nil {
		return err
	}
	return errors.Join(a.Start(), b.Start(), left.Start(), right.Start())
}

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		require.NoError(t, err)
		return value
	}
}

func errOf[T any](_ T, err error) error { return err }

var refused = expect.Refused

func eventually[T comparable](t *testing.T, want T, get func() T) {
	t.Helper()
	expect.Eventually(t, want, get)
}

// patient is a client as users have it, which asks again while a server is away.
func patient(gateway *cluster.Member) *carrel.Client {
	return &carrel.Client{URL: gateway.URL, Token: gateway.Token, Retry: 2 * time.Minute}
}

type toNode string

func (node toNode) RoundTrip(r *http.Request) (*http.Response, error) {
	r.Header.Set(proto.NodeHeader, string(node))
	return http.DefaultTransport.RoundTrip(r)
}

// on is a client whose requests a gateway sends to one node.
func on(node *cluster.Member) *carrel.Client {
	return &carrel.Client{
		URL:   left.URL,
		Token: left.Token,
		Retry: time.Nanosecond,
		HTTP:  &http.Client{Transport: toNode(node.Name)},
	}
}

func states(t *testing.T, gateway *cluster.Member) func() string {
	return func() string {
		nodes, _ := gateway.Nodes(t.Context())
		var all []string
		for _, node := range nodes {
			all = append(all, node.Name+" "+string(node.State))
		}
		// The gateway has its own view of the nodes.
		ready := strings.Count(strings.Join(all, ""), "ready")
		if !gateway.Reports(fmt.Sprintf("carrel_fleet_nodes{state=\"ready\"} %d\n", ready)) {
			return "the gateway counts otherwise"
		}
		return strings.Join(all, ", ")
	}
}

func awaitWhole(t *testing.T) {
	t.Helper()
	eventually(t, "a ready, b ready", states(t, left))
	eventually(t, "a ready, b ready", states(t, right))
	// A template that a node fetches as it starts is run once, in a VM that tests would count.
	for _, node := range []*cluster.Member{a, b} {
		eventually(t, true, func() bool { return strings.Contains(node.LogOfThisRun(), "popular templates is over") })
	}
}

// begin waits for the fleet to be whole, and has the test leave no session behind.
func begin(t *testing.T) {
	awaitWhole(t)
	t.Cleanup(func() {
		for _, member := range []*cluster.Member{a, b, left, right} {
			if t.Failed() {
				t.Log("kept", rig.Keep(strings.ReplaceAll(t.Name(), "/", "-")+"-"+member.Name+".log", []byte(member.Log())))
			}
		}
		must(parts.Kubectl("delete", "sessions,snapshots", "--all"))(t)
		eventually(t, 0, func() int { return len(a.VMs()) + len(b.VMs()) })
	})
}

// create makes a headless session on a node, and gives it as a client of the left gateway has it.
func create(t *testing.T, node *cluster.Member, request proto.CreateSession) *carrel.Session {
	t.Helper()
	request.Image = cmp.Or(request.Image, "headless")
	made := must(on(node).Create(t.Context(), request))(t)
	s := left.Session(made.ID)
	s.Token = made.Token
	return s
}

func sh(t *testing.T, s *carrel.Session, command string) string {
	t.Helper()
	result := must(s.Exec(t.Context(), proto.Exec{Command: command, TimeoutMS: new(240_000)}))(t)
	require.Zero(t, result.ExitCode, "%s%s", result.Stdout, result.Stderr)
	return strings.TrimSpace(result.Stdout)
}

// remember puts a word in a guest's memory and on its disk, and recalled reads both.
func remember(t *testing.T, s *carrel.Session, word string) {
	t.Helper()
	sh(t, s, "echo "+word+" | tee /dev/shm/memory >disk; sync")
}

func recalled(t *testing.T, s *carrel.Session) string {
	t.Helper()
	return sh(t, s, "echo 3 | sudo tee /proc/sys/vm/drop_caches >/dev/null; cat /dev/shm/memory disk | uniq")
}

func where(t *testing.T, s *carrel.Session) func() string {
	return func() string {
		info, err := s.Info(t.Context())
		if err != nil {
			return err.Error()
		}
		return fmt.Sprint(info.State, " on ", info.Node)
	}
}

// kill ends a member, and returns what starts it again, which the test's end does too.
func kill(t *testing.T, member *cluster.Member, signal syscall.Signal) (restart func()) {
	t.Helper()
	require.NoError(t, member.Stop(signal))
	return once(t, func() { require.NoError(t, member.Start()) })
}

func once(t *testing.T, undo func()) func() {
	done := false
	do := func() {
		if !done {
			done = true
			undo()
		}
	}
	t.Cleanup(do)
	return do
}

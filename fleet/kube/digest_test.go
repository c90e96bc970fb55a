package kube

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/proto"
)

// watched is a watcher of some Leases, and a node that relies on it.
type watched struct {
	t        *testing.T
	watcher  *Lease
	follower *NodeList
	version  int
}

func newWatched(t *testing.T) *watched {
	var none *Cluster
	watcher := NewLease(LeaseOptions{Duration: 40 * time.Second, NodeList: none.NewNodeList(), Log: slog.Default()})
	watcher.term, watcher.until = t.Context(), Uptime()+time.Hour
	watcher.NodeList.digests.start()
	return &watched{t: t, watcher: watcher, follower: none.NewNodeList()}
}

func (w *watched) renew(name string, actions int64) {
	w.version++
	status := node(name, w.version, 1000)
	status.Usage = map[string]Usage{"acme": {Budget: proto.Budget{Actions: actions}}}
	data, err := json.Marshal(status)
	require.NoError(w.t, err)
	o := Named(leasePrefix+name, leaseSpec{Holder: name, Seconds: 40})
	o.ResourceVersion, o.Annotations = fmt.Sprint(w.version), map[string]string{statusAnnotation: string(data)}
	w.watcher.NodeList.note(o)
}

// hear returns how many nodes the follower was told of.
func (w *watched) hear() int {
	time.Sleep(time.Second)
	digest, err := w.watcher.Digest(Question{From: "self", Mark: w.follower.lastMark()})
	require.NoError(w.t, err)
	w.follower.relyOn(digest)
	return len(digest.Changed)
}

func (w *watched) states() (all string) {
	for _, n := range w.follower.All() {
		all += fmt.Sprint(n.Name, " ", n.State, ", ")
	}
	return all
}

func TestADigestTellsOnlyOfNodesThatComeOrGo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWatched(t)
		for _, name := range []string{"a", "b", "self"} {
			w.renew(name, 1)
		}
		require.Equal(t, 3, w.hear())
		for actions := range int64(3) {
			time.Sleep(10 * time.Second)
			w.renew("a", 10*actions)
			w.renew("self", 1000)
			require.Zero(t, w.hear())
		}
		require.Equal(t, []TenantUsage{{"acme", Usage{Budget: proto.Budget{Actions: 21}}}}, w.follower.UsedByOthers("self"))

		time.Sleep(10 * time.Second)
		require.Equal(t, "a ready, b ready, self ready, ", w.states(), "a follower does not judge by its own clock")
		require.Equal(t, 1, w.hear())
		require.Equal(t, "a ready, b down, self ready, ", w.states())

		w.watcher.NodeList.forget(leasePrefix + "b")
		w.hear()
		require.Equal(t, "a ready, self ready, ", w.states())
	})
}

func TestANodeThatStartsToWatchGivesEachItsWholeTimeButKnowsWhoWasDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWatched(t)
		w.renew("dead", 0)
		time.Sleep(time.Minute)
		w.renew("alive", 0)
		w.hear()
		time.Sleep(time.Hour)
		w.follower.stopRelying()
		time.Sleep(39 * time.Second)
		require.Equal(t, "alive ready, dead down, ", w.states())
		time.Sleep(2 * time.Second)
		require.Equal(t, "alive down, dead down, ", w.states())
	})
}

func TestAFollowerThatWasCutOffHearsAllAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWatched(t)
		w.renew("dead", 0)
		time.Sleep(time.Minute)
		w.hear()
		w.follower.doubt()
		require.Equal(t, "dead ready, ", w.states())
		w.hear()
		require.Equal(t, "dead down, ", w.states())
	})
}

func TestAWatcherThatIsCutOffOrHasStoppedWatchingAnswersNoOne(t *testing.T) {
	w := newWatched(t)
	w.watcher.NodeList.digests.stop()
	_, err := w.watcher.Digest(Question{})
	require.ErrorContains(t, err, "does not watch")
	_, err = NewLease(LeaseOptions{}).Digest(Question{})
	require.ErrorIs(t, err, ErrCutOff)
}

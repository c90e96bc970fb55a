package objstore

import (
	"context"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/proto"
)

func TestCreateKeepsTheFirstObjectAndPutReplacesIt(t *testing.T) {
	b, ctx := newStore(t).node(), t.Context()
	for _, offered := range []string{"first", "second"} {
		kept, err := b.Create(ctx, "name", []byte(offered))
		require.NoError(t, err)
		require.Equal(t, "first", string(kept))
	}
	require.NoError(t, b.Put(ctx, "name", []byte("third")))
	data, err := b.Get(ctx, "name")
	require.NoError(t, err)
	require.Equal(t, "third", string(data))
}

func TestAMissingObjectIsToldFromAStoreThatRefuses(t *testing.T) {
	store := newStore(t)
	_, err := store.node().Get(t.Context(), "name")
	require.Equal(t, proto.NotFound, proto.CodeOf(err))
	store.intercept(func(*http.Request, string) int { return http.StatusForbidden })
	_, err = store.node().Get(t.Context(), "name")
	require.Equal(t, proto.Unavailable, proto.CodeOf(err))
}

func TestTheCheckRefusesAStoreWithoutConditionalWritesAndLeavesNothing(t *testing.T) {
	store := newStore(t)
	require.NoError(t, store.node().Check(t.Context()))
	store.intercept(func(r *http.Request, _ string) int {
		r.Header.Del("If-None-Match")
		return 0
	})
	require.ErrorContains(t, store.node().Check(t.Context()), "ignores If-None-Match")
	require.Empty(t, store.keys())
}

func TestAListingHasWhatComesAfterANameAndFailsIfCancelled(t *testing.T) {
	store := newStore(t)
	for _, name := range []string{"log/1", "log/2", "log/3/deep", "other/4"} {
		store.set(prefix+name, nil, 0)
	}
	items, err := store.node().List(t.Context(), "log/", "1")
	require.NoError(t, err)
	require.Len(t, items, 2)
	require.Equal(t, []string{"2", "3/deep"}, []string{items[0].Name, items[1].Name})

	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	_, err = store.node().List(cancelled, "log/", "")
	require.Error(t, err, "it would pass for an empty folder")
}

func TestPruningByAgeKeepsToItsFolderAndItsFleet(t *testing.T) {
	store := newStore(t)
	store.set(prefix+"log/new", nil, time.Minute)
	for _, key := range []string{prefix + "log/old", prefix + "other/old", "theirs/log/old"} {
		store.set(key, nil, 2*time.Hour)
	}
	require.NoError(t, store.node().Prune(t.Context(), "log/", OlderThan(time.Hour)))
	require.Equal(t, []string{prefix + "log/new", prefix + "other/old", "theirs/log/old"}, store.keys())
}

func TestCreateOutlastsARaceWithAnotherWrite(t *testing.T) {
	store := newStore(t)
	var conflicts atomic.Int32
	store.intercept(func(r *http.Request, name string) int {
		if r.Method != http.MethodPut || conflicts.Add(1) > 2 {
			return 0
		}
		store.set(prefix+name, []byte("theirs"), 0)
		return http.StatusConflict
	})
	kept, err := store.node().Create(t.Context(), "name", []byte("ours"))
	require.NoError(t, err)
	require.Equal(t, "theirs", string(kept))
}

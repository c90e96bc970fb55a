package fleet

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/fleet/kube"
	"github.com/carrel-vm/carrel/fleet/objstore"
	"github.com/carrel-vm/carrel/images"
	"github.com/carrel-vm/carrel/proto"
)

func TestTheBucketsNamesTellTheChainsApart(t *testing.T) {
	var items []objstore.Item
	for _, name := range []string{"a/old/left", "a/old/start/07", "a/old/start/09", "a/old/start/start", "a/new/left/01"} {
		items = append(items, objstore.Item{Name: auditFolder + name})
	}
	require.Equal(t, []*chainFolder{
		{path: "audit/a/old/start/", node: "a", holder: "old", tenant: "start", pieces: items[1:3], hasStart: true, hasLeft: true},
		{path: "audit/a/new/left/", node: "a", holder: "new", tenant: "left", pieces: items[4:]},
	}, groupChains(items))
}

func TestARecordingsNameGivesItsSessionTenantAndAge(t *testing.T) {
	r := proto.Recording{Session: "0123456789abcdef", StartedAt: time.Unix(1, 0), UpdatedAt: time.UnixMicro(2_000_001)}
	name := descriptionName(r, "a_team-1")
	require.Equal(t, "0000000000001000000-0123456789abcdef_2000001_a_team-1", name, "it is a stored format")
	require.Equal(t, storedRecording{name, r.Session, "a_team-1", r.UpdatedAt}, parseDescriptionName(name))
}

func TestAnImageIsPopularOnceAQuarterOfTheNodesHaveIt(t *testing.T) {
	nodes := make([]kube.Node, 8)
	nodes[0].Images = []string{"rare", "office", "desktop"}
	nodes[1].Images = []string{"office", "desktop"}
	nodes[2].Images = []string{"desktop"}
	require.Equal(t, []string{"desktop", "office"}, popularImages(nodes))
}

func TestEachImageIsFetchedInOneSizeBeforeAnyInASecond(t *testing.T) {
	sizes := func(name string, count int) (stored []storedTemplate) {
		for rank := range count {
			stored = append(stored, storedTemplate{image: images.Image{Name: name}, rank: rank})
		}
		return stored
	}
	desktop, office := sizes("desktop", 4), sizes("office", 2)
	require.Equal(t, []storedTemplate{desktop[0], office[0], desktop[1], office[1]}, worthFetching(slices.Concat(desktop, office)))
}

package fleet

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/fleet/objstore"
)

func TestAJournalIsDueFromItsSessionsEndWhateverComesLater(t *testing.T) {
	aged := func(name string, hours time.Duration) objstore.Item {
		return objstore.Item{Name: name, Written: time.Now().Add(-hours * time.Hour)}
	}
	for name, c := range map[string]struct {
		items []objstore.Item
		due   bool
	}{
		"just ended":                      {[]objstore.Item{aged("1", 30), aged("2", 1)}, false},
		"just marked":                     {[]objstore.Item{aged("1", 30), aged("2", 2), aged(endMark, 1)}, false},
		"silent since before it was seen": {[]objstore.Item{aged("1", 30), aged(endMark, 1)}, true},
		"with a late entry":               {[]objstore.Item{aged("1", 30), aged("2", 1), aged(endMark, 29)}, true},
		"erased already":                  {nil, true},
	} {
		require.Equal(t, c.due, journalIsDue(c.items, 24*time.Hour), name)
	}
}

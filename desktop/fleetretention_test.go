package desktop

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/desktop/bucket"
)

func TestAJournalIsDueFromItsSessionsEndWhateverComesLater(t *testing.T) {
	aged := func(name string, hours time.Duration) bucket.Item {
		return bucket.Item{Name: name, Written: time.Now().Add(-hours * time.Hour)}
	}
	for name, c := range map[string]struct {
		items []bucket.Item
		due   bool
	}{
		"just ended":                      {[]bucket.Item{aged("1", 30), aged("2", 1)}, false},
		"just marked":                     {[]bucket.Item{aged("1", 30), aged("2", 2), aged(endMark, 1)}, false},
		"silent since before it was seen": {[]bucket.Item{aged("1", 30), aged(endMark, 1)}, true},
		"with a late entry":               {[]bucket.Item{aged("1", 30), aged("2", 1), aged(endMark, 29)}, true},
		"erased already":                  {nil, true},
	} {
		require.Equal(t, c.due, journalIsDue(c.items, 24*time.Hour), name)
	}
}

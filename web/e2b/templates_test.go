package e2b

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestATagIsPartOfAnImagesName(t *testing.T) {
	images, tags, err := taggedImages("app:old", []string{"default", "v1.0", "app:stable"})
	require.NoError(t, err)
	require.Equal(t, []string{"app", "app--v1.0", "app--stable"}, images)
	require.Equal(t, []string{"default", "v1.0", "stable"}, tags)
	for _, wrong := range []string{":tag", "app:", "other:tag", "../a"} {
		_, _, err := taggedImages("app", []string{wrong})
		require.ErrorContains(t, err, "tag", wrong)
	}
}

type item struct{ over *bool }

func (i item) isOver() bool { return *i.over }

func TestAFullTableMakesRoomOnlyOfWhatIsOver(t *testing.T) {
	var items table[item]
	first := item{new(false)}
	require.True(t, items.put("first", first, 1))
	require.False(t, items.put("second", item{new(false)}, 1))
	*first.over = true
	_, found := items.get("first")
	require.False(t, found)
	require.True(t, items.put("second", item{new(false)}, 1))
}

func TestMetadataThatAFileCannotHoldIsRefusedBeforeTheWrite(t *testing.T) {
	_, err := metadataIn(http.Header{"X-Metadata-Note": {strings.Repeat("x", 4000)}})
	require.ErrorContains(t, err, "may have 4000 bytes")
}

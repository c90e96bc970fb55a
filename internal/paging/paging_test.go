package paging

import (
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestPagesAddUpToTheWholeList(t *testing.T) {
	var newestFirst, paged []int
	for n := 2500; n > 0; n-- {
		newestFirst = append(newestFirst, n)
	}
	key := func(n int) (time.Time, string) { return time.Unix(int64(n/3), 0), strconv.Itoa(10000 + n) }
	whole, next, err := Cut(newestFirst, Whole, key)
	require.NoError(t, err)
	require.Empty(t, next)
	require.Len(t, whole, 2500)
	require.IsIncreasing(t, whole)
	for range 5 {
		var items []int
		items, next, err = Cut(newestFirst, Page{After: next}, key)
		require.NoError(t, err)
		paged = append(paged, items...)
	}
	require.Empty(t, next)
	require.Equal(t, whole, paged)
}

package kube

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/labels"
	"pgregory.net/rapid"
)

func selects(t require.TestingT, span Span, at int64) bool {
	selector, err := labels.Parse(span.selector())
	require.NoError(t, err)
	var o Object[Session]
	o.SetMadeAt(time.UnixMicro(at))
	return selector.Matches(labels.Set(o.Labels))
}

func TestSpansHaveEachObjectOnceAndInOrderWhateverTheSteps(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		times := rapid.SliceOf(rapid.Int64Range(1, 30))
		made, since := slices.Sorted(slices.Values(times.Draw(t, "made"))), rapid.Int64Range(0, 30).Draw(t, "since")
		steps := ParseSteps(Steps(times.Draw(t, "steps")).String())
		read := []int64{}
		for _, span := range steps.Spans(since) {
			for _, at := range made {
				if selects(t, span, at) && at >= since {
					read = append(read, at)
				}
			}
		}
		require.Equal(t, slices.DeleteFunc(append([]int64{}, made...), func(at int64) bool { return at < since }), read)
	})
}

func TestTheFirstSpanHasLittleMoreThanAPage(t *testing.T) {
	var times []int64
	for at := int64(1); at <= 100_000; at++ {
		times = append(times, at)
	}
	spans := NewSteps(times, 40_000, 500).Spans(40_000)
	require.Equal(t, []Span{{40_000, 40_508}, {40_508, 42_032}, {42_032, 48_128}, {48_128, 72_512}, {From: 72_512}}, spans)
	require.Equal(t, []Span{{}}, ParseSteps("").Spans(40_000), "objects that lack their time are read too")
}

package telemetry

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestAStopwatchSplitsTheTimeWhereTheGuestRuns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, watch := StartStopwatch(t.Context())
		time.Sleep(2 * time.Millisecond)
		require.Equal(t, "host;dur=2.0, guest;dur=0.0, total;dur=2.0", watch.ServerTiming())
		GuestRuns(ctx)
		time.Sleep(30 * time.Millisecond)
		require.Equal(t, "host;dur=2.0, guest;dur=0.0, total;dur=32.0", watch.ServerTiming())
		GuestAnswered(ctx)
		time.Sleep(time.Millisecond)
		require.Equal(t, "host;dur=2.0, guest;dur=30.0, total;dur=33.0", watch.ServerTiming())
	})
}

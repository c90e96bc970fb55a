package rtc

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// wire is a simulated link, with a sender that fills the bitrate that it is given whenever the path is clear.
type wire struct {
	path
	now, free time.Time
	arrivals  []time.Time
	heardOf   uint16
}

// run returns the longest that a packet was queued for in the second half of the time.
func (w *wire) run(capacity float64, d time.Duration) (lag time.Duration) {
	const tick, packet = 50 * time.Millisecond, 1000
	for elapsed := time.Duration(0); elapsed < d; elapsed += tick {
		w.now = w.now.Add(tick)
		for bits := 0.0; bits < w.bitrate*tick.Seconds() && w.isClear(w.now); bits += 8 * packet {
			w.sent(w.now, packet)
			w.free = w.now.Add(max(0, w.free.Sub(w.now)) + time.Duration(8*packet/capacity*1e9))
			w.arrivals = append(w.arrivals, w.free)
			if elapsed > d/2 {
				lag = max(lag, w.free.Sub(w.now))
			}
		}
		count := 0
		for ; len(w.arrivals) > 0 && w.arrivals[0].Before(w.now); count++ {
			w.arrivals = w.arrivals[1:]
		}
		w.heardOf += uint16(count)
		if count > 0 {
			w.heard(w.now, w.heardOf-1, count, count)
		}
	}
	return lag
}

func TestTheBitrateFollowsTheLinkDownAndUp(t *testing.T) {
	w := &wire{path: path{bitrate: firstBitrate}, now: time.Unix(1e9, 0)}
	for _, capacity := range []float64{20e6, 1.6e6, 400e3, 10e6} {
		lag := w.run(capacity, time.Minute)
		require.InEpsilon(t, capacity, w.bitrate, 0.7)
		require.Less(t, lag, 2*time.Second)
	}
}

func TestLossesLowerTheBitrateAndSilenceIsGivenUpOn(t *testing.T) {
	p, now := path{bitrate: firstBitrate, next: 65530}, time.Unix(1e9, 0)
	for range 10 {
		now = now.Add(100 * time.Millisecond)
		p.sent(now, 1000)
		p.heard(now.Add(time.Millisecond), p.sent(now, 1000), 2, 1)
	}
	require.Less(t, p.bitrate, firstBitrate/2)
	p.heard(now, p.sent(now, 1000)+1000, 5, 5)
	require.False(t, p.isClear(now.Add(time.Second)), "a report on packets that were never sent is ignored")
	require.False(t, p.giveUp(now.Add(time.Second)))
	require.True(t, p.giveUp(now.Add(lostAfter)))
	require.True(t, p.isClear(now.Add(lostAfter)))
}

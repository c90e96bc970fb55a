package rtc

import (
	"slices"
	"time"
)

const (
	leastBitrate, firstBitrate, mostBitrate = 100e3, 8e6, 40e6
	// maxQueueing is how much longer than usual a packet may go unacknowledged. Browsers take up to 250 ms to report.
	maxQueueing = 400 * time.Millisecond
	// lostAfter is when packets that nothing came after are given up on.
	lostAfter = 3 * time.Second
	// judgeEvery is how long the path is watched before its bitrate is changed.
	judgeEvery = 500 * time.Millisecond
)

type flight struct {
	at    time.Time
	bytes int
}

// path is what is known of the way to a browser, from its reports of the packets that it has had.
//
// A screen sends in bursts, and mostly nothing, which the usual estimators take for a poor link. This one
// believes in a good link until it sees a queue or losses, and then in what got through.
type path struct {
	bitrate float64
	// flying are the packets that have not been reported on. next is the sequence number after theirs.
	flying []flight
	next   uint16
	// quickest is the least time that a report has taken.
	quickest time.Duration

	// These are counted from since.
	since              time.Time
	reported, received int
	bytes              int
	queued             bool
}

func (p *path) sent(now time.Time, bytes int) uint16 {
	// A pause says nothing of the link.
	if len(p.flying) == 0 && now.Sub(p.since) > 2*judgeEvery {
		p.restart(now)
	}
	p.flying = append(p.flying, flight{now, bytes})
	p.next++
	return p.next - 1
}

func (p *path) restart(now time.Time) {
	p.since = now
	p.reported = 0
	p.received = 0
	p.bytes = 0
	p.queued = false
}

// isClear reports whether another frame would not just wait in a queue.
func (p *path) isClear(now time.Time) bool {
	return len(p.flying) == 0 || now.Sub(p.flying[0].at) < p.quickest+maxQueueing
}

// heard takes a report on some packets up to the sequence number last, of which received arrived.
func (p *path) heard(now time.Time, last uint16, reported, received int) {
	count := len(p.flying) - int(p.next-1-last)
	if count <= 0 {
		return
	}
	p.queued = p.queued || !p.isClear(now)
	if took := now.Sub(p.flying[count-1].at); p.quickest == 0 || took < p.quickest {
		p.quickest = took
	}
	for _, packet := range p.flying[:count] {
		p.bytes += packet.bytes
	}
	p.flying, p.reported, p.received = slices.Delete(p.flying, 0, count), p.reported+reported, p.received+received
	if elapsed := now.Sub(p.since); elapsed >= judgeEvery {
		arrived := float64(p.received) / float64(max(1, p.reported))
		through := 8 * float64(p.bytes) * arrived / elapsed.Seconds()
		if p.queued || arrived < 0.9 {
			p.bitrate = max(leastBitrate, p.bitrate/4, 0.85*min(through, p.bitrate))
		} else if through > p.bitrate/2 {
			p.bitrate = min(mostBitrate, 1.15*p.bitrate)
		}
		p.restart(now)
	}
}

// giveUp reports whether packets have gone unanswered for so long that the picture must be sent again.
func (p *path) giveUp(now time.Time) bool {
	if len(p.flying) == 0 || now.Sub(p.flying[0].at) < lostAfter {
		return false
	}
	p.flying, p.bitrate = nil, max(leastBitrate, p.bitrate/2)
	return true
}

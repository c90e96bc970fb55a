package telemetry

import (
	"context"
	"fmt"
	"sync"
	"time"
)

// Stopwatch splits a request's time into the host's part and the guest's. Emulation slows only the second, so the first
// says what a user with KVM would wait.
type Stopwatch struct {
	began time.Time

	mu sync.Mutex
	// With several guests, each is the latest.
	ran, answered time.Time
}

type stopwatchKey struct{}

// StartStopwatch times what is done under the context that it returns.
func StartStopwatch(ctx context.Context) (context.Context, *Stopwatch) {
	s := &Stopwatch{began: time.Now()}
	return context.WithValue(ctx, stopwatchKey{}, s), s
}

// GuestRuns notes that a guest's CPUs have been started, or started again.
func GuestRuns(ctx context.Context) { mark(ctx, func(s *Stopwatch) { s.ran = time.Now() }) }

// GuestAnswered notes that a guest's agent has answered.
func GuestAnswered(ctx context.Context) { mark(ctx, func(s *Stopwatch) { s.answered = time.Now() }) }

func mark(ctx context.Context, set func(*Stopwatch)) {
	if s, ok := ctx.Value(stopwatchKey{}).(*Stopwatch); ok {
		s.mu.Lock()
		defer s.mu.Unlock()
		set(s)
	}
}

// ServerTiming is the value of that header. If no guest had to be started, all the time is the host's.
func (s *Stopwatch) ServerTiming() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	total := time.Since(s.began)
	host, guest := total, time.Duration(0)
	if !s.ran.IsZero() {
		host, guest = s.ran.Sub(s.began), max(0, s.answered.Sub(s.ran))
	}
	milliseconds := func(d time.Duration) float64 { return d.Seconds() * 1000 }
	return fmt.Sprintf("host;dur=%.1f, guest;dur=%.1f, total;dur=%.1f",
		milliseconds(host), milliseconds(guest), milliseconds(total))
}

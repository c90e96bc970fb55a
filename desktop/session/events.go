package session

import "context"

// Subscribe delivers the session's changes, as proto's Socket events, until stop is called. The channel is closed when
// the session is deleted.
func (s *Session) Subscribe() (events <-chan string, stop func()) {
	subscriber := make(chan string, 64)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.gone {
		close(subscriber)
	} else {
		s.subscribers[subscriber] = struct{}{}
	}
	return subscriber, func() { s.withFields(func() { delete(s.subscribers, subscriber) }) }
}

// Announce tells the subscribers of an event. One that has stopped reading misses it.
func (s *Session) Announce(event string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for subscriber := range s.subscribers {
		select {
		case subscriber <- event:
		default:
		}
	}
}

func (s *Session) closeSubscribers() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for subscriber := range s.subscribers {
		close(subscriber)
	}
	clear(s.subscribers)
}

// interruptible is something under way that a freeze, or a takeover by someone else, ends.
type interruptible struct {
	actor  string
	cancel context.CancelCauseFunc
}

// UntilTakeover returns a context that a freeze, or a takeover by another actor, ends. It must be called before the
// operation is authorized, so that no takeover falls between the two.
func (s *Session) UntilTakeover(ctx context.Context, actor string) (_ context.Context, done func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	work := &interruptible{actor, cancel}
	s.withFields(func() { s.underWay[work] = struct{}{} })
	return ctx, func() {
		s.withFields(func() { delete(s.underWay, work) })
		cancel(nil)
	}
}

func (s *Session) interrupt(except string, cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for work := range s.underWay {
		if work.actor != except {
			work.cancel(cause)
		}
	}
}

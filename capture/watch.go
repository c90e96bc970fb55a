package capture

import (
	"context"
	"errors"
	"time"

	"github.com/carrel-vm/carrel/proto/guest"
)

// minLook spaces out looks at a screen that is being redrawn all the time.
const minLook = 15 * time.Millisecond

// moment is a mirror as one look found it.
type moment struct {
	version Version
	// changed is closed when the version has been passed.
	changed          <-chan struct{}
	frames, glimpses int
}

// news is what a wait has learnt. The zero value has nothing.
type news struct {
	glimpse *guest.Glimpse
	// after is when the wait began.
	after moment
}

// canUse is false for a glimpse that a frame may have overtaken, since it would bring older pixels back.
func (m *Mirror) canUse(heard news) bool {
	return heard.glimpse != nil && m.valid && heard.glimpse.Size == m.size() &&
		heard.after.frames == m.frames && heard.after.glimpses == m.glimpses
}

// look brings the mirror up to date, or with a glimpse up to when that was taken. It calls use while it cannot change.
func (m *Mirror) look(ctx context.Context, heard news, use func()) (now moment, err error) {
	err = m.syncedBy(ctx, heard, func() error {
		now = moment{m.version, m.changed, m.frames, m.glimpses}
		use()
		return nil
	})
	return now, err
}

// awaitDamage waits until the guest has drawn something, or another caller's sync has taken the damage first. It
// returns with no error at the deadline, if there is one. A caller that wants a glimpse must look next.
func (m *Mirror) awaitDamage(ctx context.Context, since moment, glimpse bool, deadline <-chan struct{}) (news, error) {
	select {
	case <-time.After(minLook):
	case <-deadline:
		return news{}, nil
	case <-ctx.Done():
		return news{}, context.Cause(ctx)
	}
	wait, cancel := context.WithCancel(ctx)
	defer cancel()
	heard := news{after: since}
	damaged := make(chan error, 1)
	go func() {
		var err error
		heard.glimpse, err = m.source.AwaitDamage(wait, guest.Damage{Glimpse: glimpse, Seen: since.glimpses})
		damaged <- err
	}()
	select {
	case err := <-damaged:
		return heard, err
	case <-since.changed:
	case <-deadline:
	}
	cancel()
	if err := <-damaged; !errors.Is(err, context.Canceled) {
		return news{}, err
	}
	return news{}, context.Cause(ctx)
}

package desktop

import (
	"context"
	"sync"
	"time"

	"github.com/carrel-vm/carrel/capture"
	"github.com/carrel-vm/carrel/capture/video"
	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/desktop/journal"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

const (
	// watchRetry is how soon the screen is followed again after the display has failed.
	watchRetry = 250 * time.Millisecond
	// lastFrameTimeout keeps a guest from holding up its own pause.
	lastFrameTimeout = 3 * time.Second
	framePurpose     = "frame"
)

// Screen is a session's screen for those who watch it, through pauses and restores.
type Screen struct {
	*capture.Feed
	Video *video.Broadcast
}

// sharedScreen exists for as long as anyone is using it.
type sharedScreen struct {
	mu     sync.Mutex
	users  int
	screen Screen
	stop   func()
}

func (s *session) useScreen() (_ Screen, done func()) {
	shared := &s.shared
	shared.mu.Lock()
	defer shared.mu.Unlock()
	if shared.users++; shared.users == 1 {
		feed := capture.NewFeed()
		ctx, cancel := context.WithCancel(context.Background())
		var follower sync.WaitGroup
		follower.Go(func() { s.follow(ctx, feed) })
		shared.screen, shared.stop = Screen{feed, video.NewBroadcast(feed)}, func() { cancel(); follower.Wait() }
	}
	return shared.screen, func() {
		shared.mu.Lock()
		defer shared.mu.Unlock()
		if shared.users--; shared.users == 0 {
			shared.stop()
			shared.screen, shared.stop = Screen{}, nil
		}
	}
}

// follow keeps a feed up with whichever VM the session has. It is not activity, and wakes nothing.
func (s *session) follow(ctx context.Context, feed *capture.Feed) {
	events, stop := s.subscribe()
	defer stop()
	for {
		var inst *instance
		var retry <-chan time.Time
		if s.set(func() { inst = s.inst }); inst != nil {
			s.followVM(ctx, feed, inst)
			retry = time.After(watchRetry)
		} else if s.record().State == proto.Paused {
			// A guest that did not answer as it was paused has none.
			stored, _ := s.svc.db.Frame(ctx, s.id)
			if frame, err := s.svc.ring.Unseal(s.id, framePurpose, stored); err == nil && len(frame) > 0 {
				s.warn("showing the last frame", feed.Show(frame))
			}
		}
		select {
		case _, open := <-events:
			if !open {
				return
			}
		case <-retry:
		case <-ctx.Done():
			return
		}
	}
}

// followVM returns when the VM has gone, or its display has failed.
func (s *session) followVM(ctx context.Context, feed *capture.Feed, inst *instance) {
	ctx, cancel := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	defer watcher.Wait()
	defer cancel()
	watcher.Go(func() {
		select {
		case <-inst.machine.Done():
			cancel()
		case <-ctx.Done():
		}
	})
	_ = feed.Follow(ctx, inst.mirror, func(size guest.Size) {
		if s.runsOn(inst) {
			s.noteScreen(size)
		}
	})
}

// keepLastFrame stores what a session that is about to be paused shows.
func (s *session) keepLastFrame(ctx context.Context) {
	if s.checkDisplay() != nil {
		return
	}
	timeLimit, cancel := context.WithTimeout(ctx, lastFrameTimeout)
	defer cancel()
	var still capture.Screenshot
	// A frozen guest cannot be asked.
	if !s.isFrozen() {
		still, _ = s.inst.mirror.Screenshot(timeLimit, proto.Shot{})
	}
	s.warn("storing the last frame", s.putFrame(ctx, still.Data))
}

func (s *session) putFrame(ctx context.Context, png []byte) error {
	sealed, err := s.svc.ring.Seal(s.id, framePurpose, png)
	if err != nil {
		return err
	}
	return s.svc.db.PutFrame(ctx, s.id, sealed)
}

// Watch gives use the screen. Its context ends when the session does, and for the agent at a takeover.
func (h *Handle) Watch(ctx context.Context, how string, use func(context.Context, Screen) error) error {
	s := h.session
	if !h.who.IsPerson() {
		var done func()
		ctx, done = h.untilTakeover(ctx)
		defer done()
	}
	op := h.op(ops.Watch, args{"by": how})
	ctx, over := h.whileAllowed(ctx, op)
	defer over()
	if err := h.pass(ctx, op, s.checkDisplay); err != nil {
		return err
	}
	ctx, ended := s.whileExists(ctx)
	defer ended()
	defer h.present()()
	screen, done := s.useScreen()
	defer done()
	return use(ctx, screen)
}

// present notes that the caller is looking at the session, until done is called.
func (h *Handle) present() (done func()) {
	s, name := h.session, h.who.Name
	s.set(func() { s.watchers[name]++ })
	return func() {
		s.set(func() {
			if s.watchers[name]--; s.watchers[name] == 0 {
				delete(s.watchers, name)
			}
		})
	}
}

// Activity gives use the journal's entries as they are begun and as they end. Those that find the channel full are
// dropped. A caller who may only watch gets just the agent's input, without its text. The context ends if the policy
// comes to deny what the caller is being given.
func (h *Handle) Activity(ctx context.Context, use func(context.Context, <-chan journal.Live) error) error {
	if err := h.look(ctx, ops.Info); err != nil {
		return err
	}
	if !h.who.MayTakeOver() {
		return proto.Errorf(proto.Invalid, "this socket is for people, and takes a link; the event stream has the same entries")
	}
	reading := h.op(ops.Journal, nil)
	reading.implies = ops.Events
	ctx, mayRead, doneReading := h.ifAllowed(ctx, reading)
	defer doneReading()
	ctx, mayWatch, doneWatching := h.ifAllowed(ctx, h.op(ops.Watch, nil))
	defer doneWatching()
	defer h.present()()
	entries, unfollow := h.svc.journal.Follow(h.session.id, func(live *journal.Live) bool {
		if !mayRead {
			live.Text, live.Key, live.Args = "", "", merged(live.Args, nil)
			delete(live.Args, "text")
		}
		return ctx.Err() == nil && (mayRead || mayWatch && IsAgentsInput(live.Entry))
	})
	defer unfollow()
	return use(ctx, entries)
}

// ifAllowed is whileAllowed for what the caller can do without. If it is not allowed now, it never ends the context.
func (h *Handle) ifAllowed(ctx context.Context, op operation) (_ context.Context, allowed bool, done func()) {
	while, done := h.whileAllowed(ctx, op)
	if verdict, err := h.checkAuthority(op, nil); err != nil || verdict.Effect != proto.EffectAllow {
		done()
		return ctx, false, done
	}
	return while, true, done
}

package session

import (
	"context"
	"sync"
	"time"

	"github.com/carrel-vm/carrel/capture"
	"github.com/carrel-vm/carrel/capture/video"
	"github.com/carrel-vm/carrel/desktop/vm/instance"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

const (
	// watchRetry is how soon the screen is followed again after the display has failed.
	watchRetry = 250 * time.Millisecond
	// frameTimeout keeps a guest from holding up its own pause, or its own start.
	frameTimeout = 3 * time.Second
	framePurpose = "frame"
)

// Screen is a session's screen for those who watch it, through pauses and restores.
type Screen struct {
	*capture.Feed
	Video *video.Broadcast
}

// sharedScreen has a Screen for as long as anyone is using it.
type sharedScreen struct {
	mu     sync.Mutex
	users  int
	screen Screen
	stop   func()
}

// WatchScreen gives the session's screen until done is called. It is not activity, and wakes nothing.
func (s *Session) WatchScreen() (_ Screen, done func()) {
	shared := &s.watched
	shared.mu.Lock()
	defer shared.mu.Unlock()
	shared.users++
	if shared.users == 1 {
		feed := capture.NewFeed()
		shared.screen = Screen{feed, video.NewBroadcast(feed)}
		shared.stop = runUntilStopped(func(ctx context.Context) { s.follow(ctx, feed) })
	}
	return shared.screen, shared.leave
}

func (shared *sharedScreen) leave() {
	shared.mu.Lock()
	defer shared.mu.Unlock()
	shared.users--
	if shared.users == 0 {
		shared.stop()
		shared.screen, shared.stop = Screen{}, nil
	}
}

// runUntilStopped runs work in a goroutine. stop ends its context, and waits for it.
func runUntilStopped(work func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var worker sync.WaitGroup
	worker.Go(func() { work(ctx) })
	return func() {
		cancel()
		worker.Wait()
	}
}

// follow keeps a feed up with whichever VM the session has.
func (s *Session) follow(ctx context.Context, feed *capture.Feed) {
	events, stop := s.Subscribe()
	defer stop()
	for {
		var retry <-chan time.Time
		if inst := s.VM(); inst != nil {
			s.followVM(ctx, feed, inst)
			retry = time.After(watchRetry)
		} else if s.Record().State == proto.Paused {
			s.showLastFrame(ctx, feed)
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
func (s *Session) followVM(ctx context.Context, feed *capture.Feed, inst *instance.Instance) {
	ctx, cancel := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	defer watcher.Wait()
	defer cancel()
	watcher.Go(func() {
		select {
		case <-inst.Machine.Done():
			cancel()
		case <-ctx.Done():
		}
	})
	_ = feed.Follow(ctx, inst.Mirror, func(size guest.Size) {
		if s.RunsOn(inst) {
			s.NoteScreen(size)
		}
	})
}

// showLastFrame does nothing for a guest that did not answer as it was paused.
func (s *Session) showLastFrame(ctx context.Context, feed *capture.Feed) {
	stored, err := s.m.Stores.DB.Frame(ctx, s.id)
	if err != nil {
		return
	}
	if frame, err := s.m.Stores.Keys.Unseal(s.id, framePurpose, stored); err == nil && len(frame) > 0 {
		s.Warn("showing the last frame", feed.Show(frame))
	}
}

// keepLastFrame stores what a session that is about to be paused shows. A guest that is stopped cannot be asked, and
// gets an empty frame in place of an older one.
func (l Locked) keepLastFrame(ctx context.Context) {
	if l.CheckDisplay() != nil {
		return
	}
	var shot capture.Screenshot
	if !l.IsFrozen() && !l.braked {
		asking, cancel := context.WithTimeout(ctx, frameTimeout)
		defer cancel()
		shot, _ = l.inst.Mirror.Screenshot(asking, proto.Shot{})
	}
	sealed, err := l.m.Stores.Keys.Seal(l.id, framePurpose, shot.Data)
	if err == nil {
		err = l.m.Stores.DB.PutFrame(ctx, l.id, sealed)
	}
	l.Warn("storing the last frame", err)
}

// NoteWatcher counts an actor as looking at the session, until done is called. A person who is not keeps control only
// for a time.
func (s *Session) NoteWatcher(actor string) (done func()) {
	s.withFields(func() { s.watchers[actor]++ })
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.watchers[actor]--
		if s.watchers[actor] == 0 {
			delete(s.watchers, actor)
		}
	}
}

package e2b

import (
	"cmp"
	"context"
	"crypto/rand"
	"path"
	"strings"
	"sync"
	"time"

	"github.com/carrel-vm/carrel/proto"
)

const (
	// A watcher that is polled keeps its events on the server, so their numbers are bounded.
	maxWatchers, maxKeptEvents = 64, 10_000
	watcherLife                = 10 * time.Minute
	// eventLag is how long a poll waits for the events of a write that has just been answered.
	eventLag = 100 * time.Millisecond
)

var errOverflow = proto.Errorf(proto.TooLarge, "files changed faster than could be followed; watch again")

func (d *door) routeWatches() {
	streaming(d, filesystemService+"WatchDir", object{"keepalive": object{}},
		func(ctx context.Context, c call, in *target, send func(object) error) error {
			started := func() error { return send(object{"start": object{}}) }
			return watch(ctx, c, in, started, func(event object) error { return send(object{"filesystem": event}) })
		})
	all := &watchers{bySession: map[string]map[string]*watcher{}}
	unary(d, filesystemService+"CreateWatcher", all.create)
	unary(d, filesystemService+"GetWatcherEvents", all.poll)
	unary(d, filesystemService+"RemoveWatcher", func(_ context.Context, c call, in *watcherName) (object, error) {
		w, err := all.find(c, in)
		if err == nil {
			w.remove()
		}
		return nil, err
	})
}

func watch(ctx context.Context, c call, in *target, started func() error, report func(object) error) error {
	f, err := asUser(c.Handle, c.user())
	if err != nil {
		return err
	}
	folder := f.resolve(in.Path)
	if found, err := f.Stat(ctx, folder); err != nil || found.Type == proto.TypeFile {
		return cmp.Or(err, proto.Errorf(proto.Invalid, "%s is not a folder", proto.Quote(folder)))
	}
	return f.WatchFiles(ctx, folder, in.Recursive, func(e proto.FileEvent) error {
		switch e.Type {
		case "ready":
			return started()
		case "overflow":
			return errOverflow
		}
		event := object{"name": path.Join(".", strings.TrimPrefix(e.Path, folder)), "type": "EVENT_TYPE_" + strings.ToUpper(e.Type)}
		if in.IncludeEntry && e.Type != "remove" && e.Type != "rename" {
			// It may have gone already.
			if file, err := f.Stat(ctx, e.Path); err == nil {
				event["entry"] = f.entryOf(ctx, file)
			}
		}
		return report(event)
	})
}

type watcherName struct{ WatcherID string }

// watchers are the watches that the blocking Python SDK polls.
type watchers struct {
	mu        sync.Mutex
	bySession map[string]map[string]*watcher
}

type watcher struct {
	events chan object
	// ended is closed once the watch has, and err then says why.
	ended chan struct{}
	err   error
	// remove ends the watch, and waits for that. expiry calls it if no one polls.
	remove func()
	expiry *time.Timer
}

func (all *watchers) create(ctx context.Context, c call, in *target) (object, error) {
	session, id := c.Info().ID, rand.Text()
	// It outlasts its request, but not its caller's credential.
	watching, cancel := c.Identity().While(context.WithoutCancel(ctx))
	w := &watcher{events: make(chan object, maxKeptEvents), ended: make(chan struct{})}
	w.remove = func() {
		cancel(nil)
		<-w.ended
		all.forget(session, id)
	}
	if err := all.add(session, id, w); err != nil {
		cancel(nil)
		return nil, err
	}
	started := make(chan struct{})
	go func() {
		defer close(w.ended)
		w.err = watch(watching, c, in, sync.OnceValue(func() error { close(started); return nil }), w.keep)
	}()
	select {
	case <-started:
		return object{"watcherId": id}, nil
	case <-w.ended:
	case <-ctx.Done():
	}
	w.remove()
	return nil, w.err
}

func (w *watcher) keep(event object) error {
	select {
	case w.events <- event:
		return nil
	default:
		return errOverflow
	}
}

func (w *watcher) take() []object {
	events := []object{}
	for range len(w.events) {
		select {
		case event := <-w.events:
			events = append(events, event)
		default: // Another poll has it.
		}
	}
	return events
}

func (all *watchers) add(session, id string, w *watcher) error {
	all.mu.Lock()
	defer all.mu.Unlock()
	if len(all.bySession[session]) == maxWatchers {
		return proto.Errorf(proto.TooLarge, "the sandbox has %d watchers, which is the limit; stop one", maxWatchers)
	}
	if all.bySession[session] == nil {
		all.bySession[session] = map[string]*watcher{}
	}
	all.bySession[session][id] = w
	w.expiry = time.AfterFunc(watcherLife, w.remove)
	return nil
}

func (all *watchers) forget(session, id string) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if w := all.bySession[session][id]; w != nil {
		w.expiry.Stop()
	}
	delete(all.bySession[session], id)
	if len(all.bySession[session]) == 0 {
		delete(all.bySession, session)
	}
}

func (all *watchers) find(c call, in *watcherName) (*watcher, error) {
	session := c.Info().ID
	all.mu.Lock()
	defer all.mu.Unlock()
	w := all.bySession[session][in.WatcherID]
	if w == nil {
		return nil, proto.Errorf(proto.NotFound,
			"there is no such watcher; one ends with its server, and when it has not been polled for %v", watcherLife)
	}
	w.expiry.Reset(watcherLife)
	return w, nil
}

// poll gives the events since the last one. A watch that has ended gives those that it has, and then why it ended.
func (all *watchers) poll(_ context.Context, c call, in *watcherName) (object, error) {
	w, err := all.find(c, in)
	if err != nil {
		return nil, err
	}
	time.Sleep(eventLag)
	events := w.take()
	select {
	case <-w.ended:
		if len(events) == 0 {
			return nil, cmp.Or(w.err, proto.Errorf(proto.Conflict, "the watch has ended; watch again"))
		}
	default:
	}
	return object{"events": events}, nil
}

package desktop

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/desktop/config"
	"github.com/carrel-vm/carrel/desktop/lifecycle"
	"github.com/carrel-vm/carrel/desktop/storage/snapshot"
	"github.com/carrel-vm/carrel/desktop/storage/volume"
	"github.com/carrel-vm/carrel/proto"
)

const longestSweepPause = 10 * time.Minute

// keepRetention deletes what has outlived its kind's retention, until the service closes.
func (s *Service) keepRetention() {
	pause := min(cmp.Or(s.Config.Retention.Shortest()/4, longestSweepPause), longestSweepPause)
	for {
		if err := errors.Join(s.replies.Expire(s.ctx), s.expireAll(s.ctx)); err != nil && s.ctx.Err() == nil {
			s.Log.Warn("old data could not be deleted", "error", err)
		}
		select {
		case <-time.After(pause):
		case <-s.ctx.Done():
			return
		}
	}
}

func (s *Service) expireAll(ctx context.Context) error {
	var errs []error
	retention, self := s.Config.Retention, s.itself()
	// A frozen session is kept as evidence, with all that is of it.
	due := func(age config.Age, session string, since time.Time) bool {
		return age != "" && time.Since(since) > age.Duration() && ctx.Err() == nil && !s.mayBeFrozen(ctx, session)
	}
	remove := func(session string, kind *ops.Op, what args, work func() error) {
		if err := self.pass(ctx, operation{session: session, kind: kind, args: merged(what, args{"reason": "retention"})}, work); proto.CodeOf(err) != proto.NotFound {
			errs = append(errs, err)
		}
	}
	pausedTooLong := func(rec record) bool {
		since := s.pausedAt(rec)
		return !since.IsZero() && due(retention.PausedSessions, rec.ID, since)
	}
	// Of a fleet's nodes, one does what concerns them all.
	first := s.fleet == nil || s.fleet.isFirst()
	if retention.PausedSessions != "" && first && s.fleet != nil {
		_, err := s.fleet.visitOrphans(ctx, "", pausedTooLong)
		errs = append(errs, err)
	}
	for _, live := range s.all() {
		if pausedTooLong(live.record()) {
			_ = live.locked(ctx, func() error { // It fails only if the session or the server has ended first.
				if pausedTooLong(live.record()) && live.check(lifecycle.Expire) == nil {
					remove(live.id, ops.Delete, nil, live.remove)
				}
				return nil
			})
		}
	}
	if retention.Snapshots != "" && first {
		old, err := s.listSnapshots(ctx, "", "", func(e *snapshot.Entry) bool { return e.Err == nil })
		errs = append(errs, err)
		for _, e := range old {
			if due(retention.Snapshots, e.Session, e.CreatedAt) {
				remove(e.Session, ops.SnapshotDelete, args{"snapshot": e.ID}, func() error { return s.removeSnapshot(ctx, e.ID) })
			}
		}
	}
	for _, v := range s.volumes.List(func(*volume.Version) bool { return retention.Volumes != "" && first }) {
		if due(retention.Volumes, v.Session, v.CreatedAt) {
			remove(v.Session, ops.VolumeDelete, args{"volume": v.Name, "version": v.Version}, func() error { return s.volumes.Remove(v) })
		}
	}
	if retention.Recordings != "" {
		for _, r := range s.recordings.List() {
			if s.byID(r.Session) == nil && due(retention.Recordings, r.Session, r.UpdatedAt) && !s.fleet.mayHave(ctx, r.Session) {
				remove(r.Session, ops.RecordingDelete, nil, func() error { return s.recordings.Remove(r.Session) })
			}
		}
	}
	if retention.Journal != "" {
		errs = append(errs, s.expireJournals(ctx, time.Now().Add(-retention.Journal.Duration())))
	}
	if retention.Audit != "" {
		errs = append(errs, s.journal.Trim(ctx, time.Now().Add(-retention.Audit.Duration())))
	}
	if retention.Shortest() > 0 {
		errs = append(errs, s.db.Scrub(ctx))
	}
	return errors.Join(errs...)
}

// pausedAt is zero for a session that is not paused, or whose pause cannot be read.
func (s *Service) pausedAt(rec record) time.Time {
	if rec.State != proto.Paused {
		return time.Time{}
	} else if rec.Pause == "" {
		return rec.PausedAt
	} else if pause, ok := s.catalogue.Get(rec.Pause); ok && pause.Err == nil {
		return pause.CreatedAt
	}
	return time.Time{}
}

func (s *Service) mayBeFrozen(ctx context.Context, id string) bool {
	if live := s.byID(id); live != nil || s.fleet == nil {
		return live != nil && live.isFrozen()
	}
	o, err := s.fleet.Sessions.Get(ctx, id)
	if err != nil {
		return proto.CodeOf(err) != proto.NotFound
	}
	shared, err := s.fleet.describeObject(o)
	return err != nil || shared.Record.Frozen
}

// expireJournals erases the journals of the sessions that ended before a time. A session's key goes once nothing else is under it.
func (s *Service) expireJournals(ctx context.Context, before time.Time) error {
	ended, err := s.ring.EndedBefore(ctx, before)
	needed := map[string]bool{}
	s.catalogue.List(func(e *snapshot.Entry) bool { needed[e.Session] = true; return false })
	s.volumes.List(func(v *volume.Version) bool { needed[v.Session] = true; return false })
	for i := 0; i < len(ended) && err == nil; i++ {
		id := ended[i].ID
		if ended[i].Wiped && needed[id] || s.fleet.keepsJournal(ctx, id) {
			continue
		}
		by := s.itself().entryOf(operation{kind: ops.Purge, tenant: ended[i].Tenant, session: id})
		if _, noRecording := s.recordings.Describe(id); needed[id] || proto.CodeOf(noRecording) != proto.NotFound {
			err = s.wipe(ctx, by)
		} else if _, err = s.journal.Erase(ctx, by, true); err == nil {
			err = cmp.Or(s.replies.Erase(ctx, id), s.ring.MarkWiped(id))
		}
	}
	return err
}

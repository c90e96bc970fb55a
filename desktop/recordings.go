package desktop

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/carrel-vm/carrel/capture/vp8"
	"github.com/carrel-vm/carrel/desktop/auth/identity"
	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/desktop/storage/recording"
	"github.com/carrel-vm/carrel/proto"
)

func checkRecord(record, hasDisplay bool) error {
	if record && !hasDisplay {
		return proto.Errorf(proto.NoDisplay, "a headless session has no screen to record")
	} else if record && !vp8.Available {
		return vp8.ErrMissing
	}
	return nil
}

// startRecording does nothing for a session that is not to be recorded, or is being. The caller holds life.
func (s *session) startRecording() {
	rec := s.record()
	if !rec.Record || s.stopRecorder != nil {
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	screen, done := s.useScreen()
	var recorder sync.WaitGroup
	recorder.Go(func() {
		defer done()
		for ctx.Err() == nil {
			err := s.svc.recordings.Record(ctx, s.id, rec.CreatedAt, screen.Feed)
			if s.warn("recording", err); errors.Is(err, recording.ErrFull) {
				return
			}
			select {
			case <-time.After(retryDelay):
			case <-ctx.Done():
			}
		}
	})
	s.stopRecorder = func() { cancel(); recorder.Wait() }
	// The first frame comes before the first action.
	first, giveUp := context.WithTimeout(ctx, lastFrameTimeout)
	defer giveUp()
	_ = screen.Await(first, 0)
}

// stopRecording waits for the last frame. The caller holds life.
func (s *session) stopRecording() {
	if s.stopRecorder != nil {
		s.stopRecorder()
		s.stopRecorder = nil
	}
}

func (s *Service) recordText(op operation, seq int64) {
	if session := s.byID(op.session); session != nil && session.record().Record {
		session.warn("recording typed text", s.recordings.AddText(op.session, seq, op.text))
	}
}

// Recordings returns a page of the recordings.
func (c *Caller) Recordings(ctx context.Context, page Page) (list proto.RecordingList, err error) {
	if err := c.allow(ctx, operation{kind: ops.RecordingList}); err != nil {
		return list, err
	}
	visible := slices.DeleteFunc(c.svc.recordings.List(), func(r proto.Recording) bool {
		holder, err := c.svc.ring.Get(r.Session)
		return err != nil || !c.sees(holder.Tenant)
	})
	list.Recordings, list.Next, err = Paginate(visible, page, func(r proto.Recording) (time.Time, string) { return r.StartedAt, r.Session })
	return list, err
}

// Recording gives use a session's video as it is now.
func (c *Caller) Recording(ctx context.Context, ref string, use func(recording.Recording) error) error {
	id, err := c.idOf(ctx, ref)
	if err != nil {
		return err
	}
	return c.pass(ctx, operation{session: id, kind: ops.Recording}, func() error {
		video, err := c.svc.recordings.Open(id)
		if err != nil {
			return err
		}
		defer video.Close()
		return use(video)
	})
}

// DeleteRecording deletes a session's video. If the session lives, it is no longer recorded.
func (c *Caller) DeleteRecording(ctx context.Context, ref string) error {
	id, err := c.idOf(ctx, ref)
	if err != nil {
		return err
	}
	return c.pass(ctx, operation{session: id, kind: ops.RecordingDelete}, func() error {
		if _, err := c.svc.recordings.Describe(id); proto.CodeOf(err) == proto.NotFound {
			return err
		}
		s := c.svc.byID(id)
		if s == nil {
			return c.svc.recordings.Remove(id)
		}
		return s.changing(ctx, func() error {
			s.stopRecording()
			return cmp.Or(c.svc.recordings.Remove(id), s.save(func(rec *record) { rec.Record = false }))
		})
	})
}

// IsAgentsInput reports whether an entry is of the agent's keyboard or pointer.
func IsAgentsInput(entry proto.Entry) bool {
	// Older entries mark a person's input through VNC with "by".
	byPerson := identity.IsPersonsName(entry.Actor) && entry.Args[madeByArg] == nil || entry.Args["by"] != nil
	return ops.Named(entry.Op).Is(ops.Pointer) && !byPerson
}

// Trajectory emits what was done to a recorded session, step by step, and then its end.
func (c *Caller) Trajectory(ctx context.Context, ref string, images bool, emit func(proto.Step) error) error {
	id, err := c.idOf(ctx, ref)
	if err != nil {
		return err
	}
	return c.Recording(ctx, id, func(video recording.Recording) error {
		texts, err := c.svc.recordings.Texts(id)
		if err != nil {
			return err
		}
		still := func(time.Duration) ([]byte, error) { return nil, nil }
		if images {
			stills, err := video.Stills()
			if err != nil {
				return err
			}
			defer stills.Close()
			still = stills.At
		}
		count := 0
		add := func(step proto.Step) (err error) {
			at := max(0, step.Time.Sub(video.Start))
			count++
			if step.Image, err = still(at); err != nil {
				return err
			}
			step.Step, step.VideoMS = count, at.Milliseconds()
			return emit(step)
		}
		for after, more := int64(0), true; more; {
			page, err := c.svc.journalPage(ctx, id, "", after, 1000)
			for _, e := range page.Entries {
				if after = e.Seq; err == nil && (IsAgentsInput(e) || ops.Named(e.Op).Is(ops.Step)) {
					if text, typed := texts[e.Seq]; typed {
						e.Args["text"] = text
					}
					err = add(proto.Step{Seq: e.Seq, Time: e.Time, Actor: e.Actor, Op: e.Op, Args: e.Args, Outcome: e.Outcome})
				}
			}
			if more = page.Next != ""; err != nil {
				return err
			}
		}
		return add(proto.Step{Time: video.Start.Add(video.Duration()), Op: proto.StepEnd})
	})
}

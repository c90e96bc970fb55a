package desktop

import (
	"context"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/carrel-vm/carrel/desktop/auth"
	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/desktop/journal"
	"github.com/carrel-vm/carrel/desktop/storage/recording"
	"github.com/carrel-vm/carrel/internal/paging"
	"github.com/carrel-vm/carrel/proto"
)

// Recordings returns a page of the recordings.
func (c *Caller) Recordings(ctx context.Context, page paging.Page) (list proto.RecordingList, err error) {
	if err := c.auth.Check(ctx, auth.Request{Op: ops.RecordingList}); err != nil {
		return list, err
	}
	seen := slices.DeleteFunc(c.core.Stores.Recordings.List(), func(r proto.Recording) bool {
		holder, err := c.core.Stores.Keys.Get(r.Session)
		return err != nil || !c.auth.Sees(holder.Tenant)
	})
	stored, err := c.core.seams.Archive.Recordings(ctx, c.auth.OnlyTenant(), page)
	if err != nil {
		return list, err
	}
	list.Recordings, list.Next, err = PageOfRecordings(page, seen, stored)
	return list, err
}

// PageOfRecordings cuts a page from some lists. A recording that is in several counts once, as it was last written.
func PageOfRecordings(page paging.Page, lists ...[]proto.Recording) (_ []proto.Recording, next string, _ error) {
	latest := map[string]proto.Recording{}
	for _, r := range slices.Concat(lists...) {
		if known, isKnown := latest[r.Session]; !isKnown || r.UpdatedAt.After(known.UpdatedAt) {
			latest[r.Session] = r
		}
	}
	return paging.Cut(slices.Collect(maps.Values(latest)), page, func(r proto.Recording) (time.Time, string) {
		return r.StartedAt, r.Session
	})
}

// Recording gives use a session's video as it is now.
func (c *Caller) Recording(ctx context.Context, ref string, use func(recording.Recording) error) error {
	id, err := c.idOf(ctx, ref)
	if err != nil {
		return err
	}
	return c.auth.Run(ctx, auth.Request{Op: ops.Recording, Session: id}, func() error {
		if err := c.core.seams.Archive.FetchRecording(ctx, id); err != nil {
			return err
		}
		c.core.Stores.Recordings.CatchUp(ctx, id)
		video, err := c.core.Stores.Recordings.Open(id)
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
	return c.auth.Run(ctx, auth.Request{Op: ops.RecordingDelete, Session: id}, func() error {
		if err := c.core.seams.Archive.FetchRecording(ctx, id); err != nil {
			return err
		}
		if _, err := c.core.Stores.Recordings.Describe(id); proto.CodeOf(err) == proto.NotFound {
			return err
		}
		if live := c.core.Sessions.Get(id); live != nil {
			return live.DeleteRecording(ctx)
		}
		if err := c.core.Stores.Recordings.Remove(id); err != nil {
			return err
		}
		return c.core.seams.Archive.RemoveRecording(ctx, id)
	})
}

// Trajectory emits what was done to a recorded session, step by step, and then its end.
func (c *Caller) Trajectory(ctx context.Context, ref string, withImages bool, emit func(proto.Step) error) error {
	id, err := c.idOf(ctx, ref)
	if err != nil {
		return err
	}
	return c.Recording(ctx, id, func(video recording.Recording) error {
		trajectory, err := c.core.Stores.Recordings.NewTrajectory(id, video, withImages, emit)
		if err != nil {
			return err
		}
		defer trajectory.Close()
		for after, more := int64(0), true; more; {
			page, err := c.core.seams.History.Page(ctx, id, journal.Filter{}, after, 1000)
			if err != nil {
				return err
			}
			for _, entry := range page.Entries {
				after = entry.Seq
				if !auth.IsAgentsInput(entry) && !ops.Named(entry.Op).Is(ops.Step) {
					continue
				}
				if err := trajectory.Add(entry); err != nil {
					return err
				}
			}
			more = page.Next != ""
		}
		return trajectory.End()
	})
}

// StartClip starts a clip, in place of any that is under way. Like any watching of an agent's, it ends at a takeover.
func (h *Handle) StartClip(ctx context.Context) error {
	return h.session.StartClip(ctx, func(life context.Context, use func(context.Context, Screen) error) error {
		life, end := h.auth.Who.While(life)
		defer end(nil)
		return h.Watch(life, "clip", use)
	})
}

// EndClip ends the clip, and gives it to use as a WebM file.
func (h *Handle) EndClip(ctx context.Context, use func(io.ReadSeeker)) error {
	return h.run(ctx, ops.Recording, journal.Args{"clip": true}, func() error { return h.session.EndClip(use) })
}

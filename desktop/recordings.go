package desktop

import (
	"context"
	"io"
	"slices"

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
	list.Recordings, list.Next, err = paging.CutRecordings(page, seen, stored)
	return list, err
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
		err = journal.Each(ctx, c.core.seams.History, id, func(entry proto.Entry) error {
			if !auth.IsAgentsInput(entry) && !ops.Named(entry.Op).Is(ops.Step) {
				return nil
			}
			return trajectory.Add(entry)
		})
		if err != nil {
			return err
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

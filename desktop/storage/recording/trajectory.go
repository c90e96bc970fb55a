package recording

import "github.com/carrel-vm/carrel/proto"

// Trajectory makes steps of a session's entries: each with its place in the video, and the text that it typed.
type Trajectory struct {
	video Recording
	texts map[int64]string
	// stills is nil if the steps are to have no pictures.
	stills *Stills
	emit   func(proto.Step) error
	count  int
}

// NewTrajectory is for a session's open video. The caller adds entries in order, and closes it.
func (s *Store) NewTrajectory(
	session string, video Recording, withImages bool, emit func(proto.Step) error,
) (_ *Trajectory, err error) {
	t := &Trajectory{video: video, emit: emit}
	if t.texts, err = s.Texts(session); err != nil {
		return nil, err
	}
	if withImages {
		if t.stills, err = video.Stills(); err != nil {
			return nil, err
		}
	}
	return t, nil
}

// Add emits an entry's step.
func (t *Trajectory) Add(e proto.Entry) error {
	if text, typed := t.texts[e.Seq]; typed {
		e.Args = proto.Merge(e.Args, map[string]any{"text": text})
	}
	return t.send(proto.Step{Seq: e.Seq, Time: e.Time, Actor: e.Actor, Op: e.Op, Args: e.Args, Outcome: e.Outcome})
}

// End emits the last step, which shows the video's end.
func (t *Trajectory) End() error {
	return t.send(proto.Step{Time: t.video.Start.Add(t.video.Duration()), Op: proto.StepEnd})
}

func (t *Trajectory) send(step proto.Step) (err error) {
	at := max(0, step.Time.Sub(t.video.Start))
	t.count++
	step.Step, step.VideoMS = t.count, at.Milliseconds()
	if t.stills != nil {
		if step.Image, err = t.stills.At(at); err != nil {
			return err
		}
	}
	return t.emit(step)
}

// Close frees the decoder, and leaves the video open.
func (t *Trajectory) Close() {
	if t.stills != nil {
		t.stills.Close()
	}
}

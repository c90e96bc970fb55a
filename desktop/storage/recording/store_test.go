package recording

import (
	"image"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/capture/video"
	"github.com/carrel-vm/carrel/capture/webm"
	"github.com/carrel-vm/carrel/desktop/storage/crypt"
	"github.com/carrel-vm/carrel/proto"
)

var began = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

func newStore(t *testing.T) *Store {
	key, err := crypt.Parse(crypt.NewSecret())
	require.NoError(t, err)
	return &Store{Dir: t.TempDir(), MaxBytes: 1 << 20, Key: func(string) (*crypt.Key, error) { return key, nil }}
}

// record adds a frame at each of some seconds to session a's video, as a server that has just started does.
func record(t *testing.T, s *Store, seconds ...time.Duration) {
	file, err := s.open("a", videoSuffix, os.O_RDWR|os.O_CREATE)
	require.NoError(t, err)
	defer file.Close()
	r := &recorder{file: file, Head: webm.Head{Start: began}}
	require.NoError(t, r.pickUp())
	for _, at := range seconds {
		frame := video.Frame{Size: image.Pt(64, 48), Key: true, Data: []byte("a frame")}
		require.NoError(t, r.write(frame, began.Add(at*time.Second)))
	}
}

func openVideo(t *testing.T, s *Store) Recording {
	recording, err := s.Open("a")
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, recording.Close()) })
	return recording
}

func frameTimes(r Recording) (times []time.Duration) {
	for _, frame := range r.Frames {
		times = append(times, frame.At)
	}
	return times
}

func cutShort(t *testing.T, path string) {
	info, err := os.Stat(path)
	require.NoError(t, err)
	require.NoError(t, os.Truncate(path, info.Size()-3))
}

func TestARecordingCarriesOnAfterAFrameThatACrashCutShort(t *testing.T) {
	s := newStore(t)
	record(t, s, 0, 1, 2)
	cutShort(t, s.path("a", videoSuffix))
	record(t, s, 3)
	require.Equal(t, []time.Duration{0, time.Second, 3 * time.Second}, frameTimes(openVideo(t, s)))
}

func TestFramesStayInOrderWhenTheClockIsSetBack(t *testing.T) {
	s := newStore(t)
	record(t, s, 0, 5, 2)
	require.IsIncreasing(t, frameTimes(openVideo(t, s)))
}

func TestATextThatACrashCutShortTakesNoOtherWithIt(t *testing.T) {
	s := newStore(t)
	require.NoError(t, s.AddText("a", 1, "first\nline"))
	require.NoError(t, s.AddText("a", 2, "lost"))
	cutShort(t, s.path("a", textSuffix))
	require.NoError(t, s.AddText("a", 3, "third"))

	texts, err := s.Texts("a")
	require.NoError(t, err)
	require.Equal(t, map[int64]string{1: "first\nline", 3: "third"}, texts)
}

func TestAStepHasItsPlaceInTheVideoAndWhatItTyped(t *testing.T) {
	s := newStore(t)
	record(t, s, 0, 4)
	require.NoError(t, s.AddText("a", 8, "hello"))
	var steps []proto.Step
	trajectory, err := s.NewTrajectory("a", openVideo(t, s), false, func(step proto.Step) error {
		steps = append(steps, step)
		return nil
	})
	require.NoError(t, err)
	defer trajectory.Close()

	require.NoError(t, trajectory.Add(proto.Entry{Seq: 7, Time: began.Add(-time.Second), Op: "create"}))
	require.NoError(t, trajectory.Add(proto.Entry{Seq: 8, Time: began.Add(time.Second), Op: "type"}))
	require.Equal(t, []int64{0, 1000}, []int64{steps[0].VideoMS, steps[1].VideoMS})
	require.Equal(t, map[string]any{"text": "hello"}, steps[1].Args)
}

func TestRemovingARecordingLeavesNoFile(t *testing.T) {
	s := newStore(t)
	record(t, s, 0)
	require.NoError(t, s.AddText("a", 1, "hello"))
	require.Len(t, s.List(), 1)

	require.NoError(t, s.Remove("a"))
	left, err := os.ReadDir(s.Dir)
	require.NoError(t, err)
	require.Empty(t, left)
	_, err = s.Open("a")
	require.Equal(t, proto.NotFound, proto.CodeOf(err))
}

func TestARecordingKeepsItsSessionsNameUntilItIsRemoved(t *testing.T) {
	s := newStore(t)
	record(t, s, 1)
	require.Empty(t, s.List()[0].Name)
	labels := map[string]string{"run": "7"}
	require.NoError(t, s.SetAbout(proto.Session{ID: "a", Name: "invoices", Image: "desktop", Labels: labels}))
	got := s.List()[0]
	require.Equal(t, []any{"invoices", "desktop", labels}, []any{got.Name, got.Image, got.Labels})
	stored, err := os.ReadFile(s.path("a", aboutSuffix))
	require.NoError(t, err)
	require.NotContains(t, string(stored), "invoices")

	require.NoError(t, s.Remove("a"))
	left, err := os.ReadDir(s.Dir)
	require.NoError(t, err)
	require.Empty(t, left)
}

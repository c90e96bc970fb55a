// Package recording keeps sessions' videos, and beside each the text that the agent typed, which the journal leaves
// out. All of it is encrypted under the session's key.
package recording

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/carrel-vm/carrel/capture/webm"
	"github.com/carrel-vm/carrel/desktop/storage/crypt"
	"github.com/carrel-vm/carrel/proto"
)

const videoSuffix, textSuffix = ".video", ".typed"

// VideoFile is the name, among its Files, of the one without which there is no recording.
const VideoFile = "video"

// Store is a folder of recordings, by session id.
type Store struct {
	Dir string
	// MaxBytes is the size at which a recording stops.
	MaxBytes int64
	// Key finds a session's.
	Key func(session string) (*crypt.Key, error)

	// underWay has the *sampler of each session that is being recorded.
	underWay sync.Map
}

func (s *Store) path(session, suffix string) string {
	return filepath.Join(s.Dir, filepath.Base(session)+suffix)
}

func (s *Store) explain(session string, err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return proto.Errorf(proto.NotFound,
			"session %s has no recording; a session is recorded if it is made with record", proto.Quote(session))
	}
	if errors.Is(err, webm.ErrNotOurs) {
		return proto.Errorf(proto.Damaged, "the recording of session %s is damaged", session)
	}
	return err
}

// Recording is a video as it was when it was opened.
type Recording struct {
	webm.Index
	*crypt.Log
}

// Open opens a recording, which must be closed.
func (s *Store) Open(session string) (r Recording, err error) {
	if r.Log, err = s.open(session, videoSuffix, os.O_RDONLY); err != nil {
		return r, s.explain(session, err)
	}
	if r.Index, err = webm.Scan(r.Log); err != nil {
		return r, errors.Join(s.explain(session, err), r.Close())
	}
	return r, nil
}

// Describe reads only a recording's head.
func (s *Store) Describe(session string) (proto.Recording, error) {
	file, err := s.open(session, videoSuffix, os.O_RDONLY)
	if err != nil {
		return proto.Recording{}, s.explain(session, err)
	}
	defer file.Close()
	info, err := os.Stat(s.path(session, videoSuffix))
	if err != nil {
		return proto.Recording{}, err
	}
	head, err := webm.ReadHead(file)
	if err != nil {
		return proto.Recording{}, s.explain(session, err)
	}
	about := s.about(session)
	return proto.Recording{
		Session:   session,
		Name:      about.Name,
		Image:     about.Image,
		Labels:    about.Labels,
		StartedAt: head.Start,
		UpdatedAt: info.ModTime().UTC(),
		SizeBytes: info.Size(),
		Full:      info.Size() >= s.MaxBytes,
	}, nil
}

// List describes the recordings that can be read.
func (s *Store) List() (list []proto.Recording) {
	entries, _ := os.ReadDir(s.Dir) // Without the folder there are none.
	for _, entry := range entries {
		if session, isVideo := strings.CutSuffix(entry.Name(), videoSuffix); isVideo {
			if recording, err := s.Describe(session); err == nil {
				list = append(list, recording)
			}
		}
	}
	return list
}

// Files has the paths that a session's recording is or would be at, by their names.
func (s *Store) Files(session string) map[string]string {
	return map[string]string{
		VideoFile: s.path(session, videoSuffix),
		"typed":   s.path(session, textSuffix),
		"about":   s.path(session, aboutSuffix),
	}
}

// Remove deletes a recording that is not being written.
func (s *Store) Remove(session string) error {
	for _, suffix := range []string{textSuffix, aboutSuffix} {
		if err := os.Remove(s.path(session, suffix)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return s.explain(session, os.Remove(s.path(session, videoSuffix)))
}

func (s *Store) create(session, suffix string, flags int) (*os.File, error) {
	if flags&os.O_CREATE != 0 {
		if err := os.MkdirAll(s.Dir, 0o700); err != nil {
			return nil, err
		}
	}
	return os.OpenFile(s.path(session, suffix), flags, 0o600)
}

func (s *Store) open(session, suffix string, flags int) (*crypt.Log, error) {
	file, err := s.create(session, suffix, flags)
	if err != nil {
		return nil, err
	}
	key, err := s.Key(session)
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return crypt.NewLog(file, key), nil
}

// typed is a line of the text file, before it is sealed and put in base64. Its JSON is a stored format.
type typed struct {
	Seq  int64  `json:"seq"`
	Text string `json:"text"`
}

// AddText notes what the journal entry with that seq typed.
func (s *Store) AddText(session string, seq int64, text string) error {
	key, err := s.Key(session)
	if err != nil {
		return err
	}
	file, err := s.create(session, textSuffix, os.O_WRONLY|os.O_CREATE|os.O_APPEND)
	if err != nil {
		return err
	}
	line, _ := json.Marshal(typed{seq, text}) // It has only a number and a string.
	// The line break comes first, so that a line cut short by a crash takes no other with it.
	_, err = file.Write(base64.StdEncoding.AppendEncode([]byte("\n"), key.Seal(nil, line, textSuffix)))
	return errors.Join(err, file.Close())
}

// Texts reads what was typed, by seq.
func (s *Store) Texts(session string) (map[int64]string, error) {
	key, err := s.Key(session)
	if err != nil {
		return nil, err
	}
	data, err := os.ReadFile(s.path(session, textSuffix))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	texts := map[int64]string{}
	for line := range strings.Lines(string(data)) {
		// A line that is cut short fails at one step or another.
		sealed, _ := base64.StdEncoding.DecodeString(line)
		plain, _ := key.Open(nil, sealed, textSuffix)
		if next := (typed{}); json.Unmarshal(plain, &next) == nil {
			texts[next.Seq] = next.Text
		}
	}
	return texts, nil
}

// IsUnderWay reports whether a session's recording is being written.
func (s *Store) IsUnderWay(session string) bool {
	_, is := s.underWay.Load(session)
	return is
}

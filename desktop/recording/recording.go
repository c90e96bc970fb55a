// Package recording keeps sessions' videos, and beside each the text that the agent typed, which the journal leaves out.
package recording

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/carrel-vm/carrel/capture/webm"
	"github.com/carrel-vm/carrel/proto"
)

const videoSuffix, textSuffix = ".webm", ".typed.jsonl"

// Shelf is a folder of recordings, by session id.
type Shelf struct {
	Dir string
	// MaxBytes is the size at which a recording stops.
	MaxBytes int64
}

func (s Shelf) path(session, suffix string) string {
	return filepath.Join(s.Dir, filepath.Base(session)+suffix)
}

func (s Shelf) explain(session string, err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return proto.Errorf(proto.NotFound, "session %s has no recording; a session is recorded if it is made with record", proto.Quote(session))
	} else if errors.Is(err, webm.ErrNotOurs) {
		return proto.Errorf(proto.Damaged, "the recording of session %s is damaged", session)
	}
	return err
}

// Recording is a video as it was when it was opened.
type Recording struct {
	webm.Index
	*os.File
}

// Open opens a recording, which must be closed.
func (s Shelf) Open(session string) (r Recording, err error) {
	if r.File, err = os.Open(s.path(session, videoSuffix)); err != nil {
		return r, s.explain(session, err)
	}
	if r.Index, err = webm.Scan(r.File); err != nil {
		return r, errors.Join(s.explain(session, err), r.Close())
	}
	return r, nil
}

// Describe reads only a recording's head.
func (s Shelf) Describe(session string) (proto.Recording, error) {
	file, err := os.Open(s.path(session, videoSuffix))
	if err != nil {
		return proto.Recording{}, s.explain(session, err)
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return proto.Recording{}, err
	}
	head, err := webm.ReadHead(file)
	return proto.Recording{Session: session, StartedAt: head.Start, UpdatedAt: info.ModTime().UTC(), SizeBytes: info.Size(), Full: info.Size() >= s.MaxBytes}, s.explain(session, err)
}

// List describes the recordings that can be read.
func (s Shelf) List() (list []proto.Recording) {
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

// Remove deletes a recording that is not being written.
func (s Shelf) Remove(session string) error {
	if err := os.Remove(s.path(session, textSuffix)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return s.explain(session, os.Remove(s.path(session, videoSuffix)))
}

// typed is a line of the text file. Its JSON is a stored format.
type typed struct {
	Seq  int64  `json:"seq"`
	Text string `json:"text"`
}

// AddText notes what the journal entry with that seq typed.
func (s Shelf) AddText(session string, seq int64, text string) error {
	file, err := s.append(session, textSuffix)
	if err != nil {
		return err
	}
	line, _ := json.Marshal(typed{seq, text}) // It has only a number and a string.
	// The line break comes first, so that a line cut short by a crash takes no other with it.
	_, err = fmt.Fprintf(file, "\n%s", line)
	return errors.Join(err, file.Close())
}

func (s Shelf) append(session, suffix string) (*os.File, error) {
	if err := os.MkdirAll(s.Dir, 0o700); err != nil {
		return nil, err
	}
	return os.OpenFile(s.path(session, suffix), os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
}

// Texts reads what was typed, by seq.
func (s Shelf) Texts(session string) (map[int64]string, error) {
	data, err := os.ReadFile(s.path(session, textSuffix))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	texts := map[int64]string{}
	for line := range strings.Lines(string(data)) {
		if next := (typed{}); json.Unmarshal([]byte(line), &next) == nil {
			texts[next.Seq] = next.Text
		}
	}
	return texts, nil
}

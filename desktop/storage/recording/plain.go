package recording

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/carrel-vm/carrel/capture/webm"
)

const plainVideoSuffix, plainTextSuffix = ".webm", ".typed.jsonl"

// AdoptPlain encrypts the recordings from before there were keys. enrol gives a session one.
// Each plain video goes last, so that after a crash it is done again.
func (s *Store) AdoptPlain(enrol func(session string) error) (err error) {
	entries, _ := os.ReadDir(s.Dir) // Without the folder there are none.
	for _, entry := range entries {
		if session, isPlain := strings.CutSuffix(entry.Name(), plainVideoSuffix); isPlain {
			failure := enrol(session)
			if failure == nil {
				failure = s.adopt(session)
			}
			if failure != nil {
				err = errors.Join(err, fmt.Errorf("encrypt the recording of session %s: %w", session, failure))
			}
		}
	}
	return err
}

func (s *Store) adopt(session string) error {
	if texts, err := os.ReadFile(s.path(session, plainTextSuffix)); err == nil {
		for line := range strings.Lines(string(texts)) {
			if next := (typed{}); err == nil && json.Unmarshal([]byte(line), &next) == nil {
				err = s.AddText(session, next.Seq, next.Text)
			}
		}
		if err != nil {
			return err
		} else if err := os.Remove(s.path(session, plainTextSuffix)); err != nil {
			return err
		}
	}
	plain, err := os.Open(s.path(session, plainVideoSuffix))
	if err != nil {
		return err
	}
	defer plain.Close()
	index, err := webm.Scan(plain)
	if err != nil {
		return err
	}
	video, err := s.open(session, videoSuffix, os.O_RDWR|os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return err
	}
	defer video.Close()
	var copied int64
	for _, frame := range index.Frames {
		record := make([]byte, frame.Offset+frame.Size-copied)
		if _, err := io.ReadFull(plain, record); err != nil {
			return err
		} else if _, err := video.Write(record); err != nil {
			return err
		}
		copied += int64(len(record))
	}
	info, err := plain.Stat()
	if err == nil {
		err = cmp.Or(video.Sync(), os.Chtimes(s.path(session, videoSuffix), info.ModTime(), info.ModTime()))
	}
	if err != nil {
		return err
	}
	return os.Remove(plain.Name())
}

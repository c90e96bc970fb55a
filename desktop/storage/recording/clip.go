package recording

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/carrel-vm/carrel/capture"
	"github.com/carrel-vm/carrel/capture/webm"
	"github.com/carrel-vm/carrel/desktop/storage/crypt"
)

// Clip records a feed that has a frame, until ctx ends or the limit is reached.
// The file has no name and its key is not kept, so closing it leaves nothing.
func (s *Store) Clip(ctx context.Context, feed *capture.Feed) (Recording, error) {
	file, err := s.namelessFile()
	if err != nil {
		return Recording{}, fmt.Errorf("make a file for the clip: %w", err)
	}
	r := &recorder{file: file, Head: webm.Head{Start: time.Now()}}
	if err := r.follow(ctx, newSampler(feed), s.MaxBytes); err != nil && !errors.Is(err, ErrFull) {
		return Recording{}, errors.Join(err, file.Close())
	}
	index, err := webm.Scan(file)
	if err != nil {
		return Recording{}, errors.Join(err, file.Close())
	}
	return Recording{Index: index, Log: file}, nil
}

func (s *Store) namelessFile() (*crypt.Log, error) {
	key, err := crypt.Parse(crypt.NewSecret())
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(s.Dir, 0o700); err != nil {
		return nil, err
	}
	file, err := os.CreateTemp(s.Dir, "clip")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(file.Name()); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return crypt.NewLog(file, key), nil
}

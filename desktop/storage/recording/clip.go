package recording

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/carrel-vm/carrel/capture"
	"github.com/carrel-vm/carrel/capture/webm"
	"github.com/carrel-vm/carrel/desktop/storage/crypt"
)

// Clip records a feed that has a frame, until ctx ends or the limit is reached.
// The file has no name and its key is not kept, so closing it leaves nothing.
func (s *Store) Clip(ctx context.Context, feed *capture.Feed) (clip Recording, err error) {
	key, err := crypt.Parse(crypt.NewSecret())
	if err = errors.Join(err, os.MkdirAll(s.Dir, 0o700)); err != nil {
		return clip, err
	}
	file, err := os.CreateTemp(s.Dir, "clip")
	if err != nil {
		return clip, err
	}
	r := &recorder{file: crypt.NewLog(file, key), Head: webm.Head{Start: time.Now()}}
	if err = os.Remove(file.Name()); err == nil {
		err = r.follow(ctx, feed, s.MaxBytes)
	}
	if err == nil || errors.Is(err, ErrFull) {
		clip.Index, err = webm.Scan(r.file)
	}
	if clip.Log = r.file; err != nil {
		return Recording{}, errors.Join(err, file.Close())
	}
	return clip, nil
}

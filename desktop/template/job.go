package template

import (
	"context"
	"log/slog"
	"sync"

	"github.com/carrel-vm/carrel/images"
)

// job is long work that any number of callers can follow, each at its own pace.
type job struct {
	log *slog.Logger

	mu       sync.Mutex
	messages []string
	done     bool
	err      error
	// changed is closed and replaced at each message, and at the end.
	changed chan struct{}
}

func newJob(log *slog.Logger) *job { return &job{log: log, changed: make(chan struct{})} }

func (j *job) update(change func()) {
	j.mu.Lock()
	defer j.mu.Unlock()
	change()
	close(j.changed)
	j.changed = make(chan struct{})
}

func (j *job) report(message string) {
	j.log.Info(message)
	j.update(func() { j.messages = append(j.messages, message) })
}

func (j *job) finish(err error) { j.update(func() { j.done, j.err = true, err }) }

// follow waits for the job's result, passing its messages to progress unless that is nil.
func (j *job) follow(ctx context.Context, progress images.Progress) error {
	for seen := 0; ; {
		j.mu.Lock()
		messages := j.messages
		done := j.done
		err := j.err
		changed := j.changed
		j.mu.Unlock()
		for ; progress != nil && seen < len(messages); seen++ {
			progress(messages[seen])
		}
		if done {
			return err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

package kernel

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

const (
	// maxQueued bounds the output that waits for the host.
	maxQueued = guest.MaxCodeEvent
	// grace is how long code has to stop once it is interrupted.
	grace = 10 * time.Second
	// maxTraceback bounds each text of an exception.
	maxTraceback = 256 << 10
)

var colours = regexp.MustCompile("\x1b\\[[0-9;]*[a-zA-Z]")

// Run is a request to a kernel, and what has come of it.
type Run struct {
	id string
	// These are closed when the kernel has begun, has answered, and has sent its last output.
	begun, answered, idle chan struct{}
	// stopped is closed when the caller gives up.
	stopped chan struct{}
	// more has a token when there is something new to copy.
	more chan struct{}

	mu    sync.Mutex
	queue []byte
	end   proto.CodeEnd
	ended bool
}

func newRun(id string) *Run {
	return &Run{
		id:       id,
		begun:    make(chan struct{}),
		answered: make(chan struct{}),
		idle:     make(chan struct{}),
		stopped:  make(chan struct{}),
		more:     make(chan struct{}, 1),
	}
}

func closeOnce(signal chan struct{}) {
	if !isClosed(signal) {
		close(signal)
	}
}

// plain removes a text's colour codes, and the middle of one that is too long.
func plain(text string) string {
	if len(text) > maxTraceback {
		text = strings.ToValidUTF8(text[:maxTraceback/2]+"\n…\n"+text[len(text)-maxTraceback/2:], "")
	}
	return colours.ReplaceAllString(text, "")
}

// handle turns a message from the kernel into the run's events and result. It ignores those of other runs.
func (r *Run) handle(m message) {
	if m.parent != r.id {
		return
	}
	var c struct {
		Name, Text, Ename, Evalue string
		Traceback                 []string
		State                     string `json:"execution_state"`
		Count                     int    `json:"execution_count"`
		Data                      struct {
			Text     string          `json:"text/plain"`
			HTML     string          `json:"text/html"`
			Markdown string          `json:"text/markdown"`
			LaTeX    string          `json:"text/latex"`
			SVG      string          `json:"image/svg+xml"`
			PNG      []byte          `json:"image/png"`
			JPEG     []byte          `json:"image/jpeg"`
			JSON     json.RawMessage `json:"application/json"`
			Data     json.RawMessage `json:"application/vnd.carrel.columns+json"`
		}
	}
	// A form of the wrong type is left out, and the others are kept.
	_ = json.Unmarshal(m.content, &c)
	r.mu.Lock()
	defer r.mu.Unlock()
	display := proto.Display(c.Data)
	switch {
	case m.kind == "execute_input":
		closeOnce(r.begun)
	case strings.HasSuffix(m.kind, "_reply"):
		r.end.ExecutionCount = c.Count
		if c.Ename != "" {
			r.end.Exception = &proto.Exception{
				Name:      plain(c.Ename),
				Value:     plain(c.Evalue),
				Traceback: plain(strings.Join(c.Traceback, "\n")),
			}
		} else if m.content == nil {
			r.end.Exception = &proto.Exception{Name: "Exception", Value: "its text is too large to show"}
		}
		closeOnce(r.answered)
	case m.content == nil:
		r.end.Truncated = true
	case c.State == "idle":
		closeOnce(r.idle)
	case m.kind == "stream" && c.Name == proto.EventStderr:
		r.add(proto.CodeEvent{Type: proto.EventStderr, Text: c.Text})
	case m.kind == "stream":
		r.add(proto.CodeEvent{Type: proto.EventStdout, Text: c.Text})
	case m.kind == "display_data" || m.kind == "update_display_data":
		r.add(proto.CodeEvent{Type: proto.EventDisplay, Display: &display})
	case m.kind == "execute_result":
		r.add(proto.CodeEvent{Type: proto.EventValue, Display: &display})
	}
}

// add queues an event for Copy, or marks the run truncated if the queue is full. The end always fits, and nothing is
// queued after it. The caller holds the lock.
func (r *Run) add(event proto.CodeEvent) {
	if r.ended {
		return
	}
	var line bytes.Buffer
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(event)
	isEnd := event.End != nil
	if err != nil || !isEnd && len(r.queue)+line.Len() >= maxQueued {
		r.end.Truncated = true
		return
	}
	r.queue = append(r.queue, line.Bytes()...)
	r.ended = isEnd
	select {
	case r.more <- struct{}{}:
	default:
	}
}

func (r *Run) update(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change()
}

// await waits for the answer, and then for a while for the last output. It reports whether both came.
func (r *Run) await(ctx context.Context, k *kernel, forOutput time.Duration) bool {
	select {
	case <-r.answered:
	case <-k.command.Child.Done:
	case <-ctx.Done():
	}
	select {
	case <-r.idle:
		return isClosed(r.answered)
	case <-time.After(forOutput):
	case <-k.command.Child.Done:
	case <-ctx.Done():
	}
	return false
}

// supervise sees a run to its end. Code that will not stop when it must is killed with its kernel.
func (r *Run) supervise(k *kernel, timeout time.Duration) {
	var limit <-chan time.Time
	if timeout > 0 {
		limit = time.After(timeout)
	}
	select {
	case <-r.answered:
	case <-k.command.Child.Done:
	case <-limit:
		r.update(func() { r.end.TimedOut = true })
	case <-r.stopped:
	}
	cause := ""
	if !isClosed(r.answered) && !k.isDead() {
		r.interrupt(k.target())
		select {
		case <-r.answered:
		case <-k.command.Child.Done:
		case <-time.After(grace):
			cause = fmt.Sprintf("was killed, because the code did not stop within %v of being interrupted", grace)
			k.kill()
		}
	}
	whole := r.await(context.Background(), k, 3*grace)
	k.awaitLastOutput()
	kills := k.command.Child.MemoryKills()
	defer k.memoryKills.Store(kills)
	r.update(func() {
		r.end.OutOfMemory = kills > k.memoryKills.Load()
		if isClosed(r.answered) {
			r.end.Truncated = r.end.Truncated || !whole && !k.isDead()
			return
		}
		advice := ""
		if cause == "" {
			cause, advice = ending(k)
		}
		r.end.Exception = &proto.Exception{
			Name:  proto.KernelDied,
			Value: "the kernel " + cause + "; its variables are lost, and the next call starts another." + advice,
		}
	})
}

// ending says how a kernel has ended, and what can be done about it.
func ending(k *kernel) (cause, advice string) {
	child := k.command.Child
	switch {
	case child.Code != 128+int(syscall.SIGKILL):
		return fmt.Sprint("ended with code ", child.Code), ""
	case child.MemoryKills() > k.memoryKills.Load():
		return "ran out of memory", " " + proto.MoreMemoryAdvice
	}
	return "was killed", ""
}

func (r *Run) finish() {
	r.update(func() { r.add(proto.CodeEvent{Type: proto.EventEnd, End: &r.end}) })
}

// Stop ends the run as its time limit would.
func (r *Run) Stop() { r.update(func() { closeOnce(r.stopped) }) }

// Copy writes the run's events, one to a line, up to its end.
func (r *Run) Copy(ctx context.Context, w io.Writer) error {
	for ended := false; !ended; {
		select {
		case <-r.more:
		case <-ctx.Done():
			return ctx.Err()
		}
		var lines []byte
		r.update(func() {
			lines, ended = r.queue, r.ended
			r.queue = nil
		})
		if len(lines) > 0 {
			if _, err := w.Write(lines); err != nil {
				return err
			}
		}
	}
	return nil
}

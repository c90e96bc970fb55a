package router

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/carrel-vm/carrel/fleet/kube"
	"github.com/carrel-vm/carrel/internal/paging"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/web/reply"
)

// These requests are about what each node has of its own. Nodes that are down are left out, and the first node adds
// what they have stored.

// gather sends the request to every node at once. It gives all their answers, or else the first refusal.
func (x *exchange) gather(ctx context.Context) (answers []*http.Response, refusal *http.Response, err error) {
	nodes := x.nodeList.Up()
	x.keepBody(true)
	if len(nodes) == 0 || !x.whole || x.ownSession() != "" {
		refusal, err = x.toAny()
		return nil, refusal, err
	}
	x.r.Header.Set(kube.AskedHeader, strings.Join(namesOf(nodes), ","))
	answers, errs := make([]*http.Response, len(nodes)), make([]error, len(nodes))
	var calls sync.WaitGroup
	for i, node := range nodes {
		calls.Go(func() {
			if answers[i], errs[i] = x.send(ctx, node); errs[i] != nil {
				errs[i] = proto.Errorf(proto.Unavailable, "node %s does not answer: %v", node.Name, errs[i])
			}
		})
	}
	calls.Wait()
	refused := slices.IndexFunc(answers, func(r *http.Response) bool {
		return r != nil && r.StatusCode >= http.StatusBadRequest
	})
	if refused >= 0 {
		refusal, answers[refused] = answers[refused], nil
	} else if err = cmp.Or(errs...); err == nil {
		return answers, nil, nil
	}
	discardAll(answers)
	return nil, refusal, err
}

func discardAll(responses []*http.Response) {
	for _, response := range responses {
		discard(response)
	}
}

// combine answers with what merge makes of every node's JSON.
func combine[T any](x *exchange, merge func(all *T, part T) error) (*http.Response, error) {
	answers, refusal, err := x.gather(x.ctx())
	defer discardAll(answers)
	if answers == nil {
		return refusal, err
	}
	var all T
	for i, answer := range answers {
		var part T
		if err := json.NewDecoder(answer.Body).Decode(&part); err != nil {
			return nil, err
		}
		if i == 0 {
			all = part
			continue
		}
		if err := merge(&all, part); err != nil {
			return nil, err
		}
	}
	x.takeHeaders(answers[0])
	reply.JSON(x.w, http.StatusOK, all)
	return nil, errAnswered
}

func (x *exchange) takeHeaders(from *http.Response) {
	for _, name := range []string{"Content-Type", "Cache-Control", "X-Content-Type-Options"} {
		x.w.Header()[name] = from.Header[name]
	}
}

func (x *exchange) toAll() (*http.Response, error) {
	answers, refusal, err := x.gather(x.ctx())
	if answers == nil {
		return refusal, err
	}
	discardAll(answers[1:])
	return answers[0], nil
}

func (x *exchange) deleteLabelled() (*http.Response, error) {
	return combine(x, func(all *proto.Deleted, part proto.Deleted) error {
		all.Deleted = slices.Compact(slices.Sorted(slices.Values(slices.Concat(all.Deleted, part.Deleted))))
		all.Deleted = append([]string{}, all.Deleted...)
		return nil
	})
}

func (x *exchange) listApprovals() (*http.Response, error) {
	return combine(x, func(all *proto.ApprovalList, part proto.ApprovalList) error {
		all.Approvals = append(all.Approvals, part.Approvals...)
		slices.SortStableFunc(all.Approvals, func(a, b proto.Approval) int { return a.CreatedAt.Compare(b.CreatedAt) })
		return nil
	})
}

func (x *exchange) listRecordings() (*http.Response, error) {
	limit, _ := strconv.Atoi(x.r.URL.Query().Get("limit")) // The nodes have checked it.
	return combine(x, func(all *proto.RecordingList, part proto.RecordingList) (err error) {
		more := cmp.Or(all.Next, part.Next)
		if all.Next != "" && part.Next != "" {
			more = min(all.Next, part.Next)
		}
		all.Recordings, all.Next, err = paging.CutRecordings(paging.Page{Limit: limit}, all.Recordings, part.Recordings)
		all.Next = cmp.Or(all.Next, more)
		return err
	})
}

// joinStreams answers with one node's lines after another's.
func (x *exchange) joinStreams() (*http.Response, error) {
	answers, refusal, err := x.gather(x.ctx())
	defer discardAll(answers)
	if answers == nil {
		return refusal, err
	}
	x.takeHeaders(answers[0])
	for _, answer := range answers {
		if _, err := io.Copy(x.w, answer.Body); err != nil {
			// A whole chain that is missing would not otherwise show.
			panic(http.ErrAbortHandler)
		}
	}
	return nil, errAnswered
}

// heartbeat is how often a merged stream with nothing to say shows that it lives.
const heartbeat = 15 * time.Second

// feed is one node's events, and the next of them.
type feed struct {
	lines *bufio.Reader
	line  []byte
	next  struct {
		Cursor       int64
		Entry, Error json.RawMessage
	}
}

func (f *feed) advance() (err error) {
	if f.line, err = f.lines.ReadBytes('\n'); err != nil {
		return err
	}
	f.next.Entry = nil
	return json.Unmarshal(f.line, &f.next)
}

// mergeEvents gives all nodes' events in the order of their cursors, which are times. Each node gives its cursor
// often, so none holds up the others for long. The stream ends when the nodes change, and the client carries on
// from its cursor.
func (x *exchange) mergeEvents() (*http.Response, error) {
	ctx, cancel := context.WithCancel(x.ctx())
	var watcher sync.WaitGroup
	defer watcher.Wait()
	defer cancel()
	names := func() string { return fmt.Sprint(namesOf(x.nodeList.Up())) }
	asked := names()
	answers, refusal, err := x.gather(ctx)
	defer discardAll(answers)
	if answers == nil {
		x.answer(refusal, err)
		return nil, errAnswered
	}
	watcher.Go(func() {
		for ctx.Err() == nil && names() == asked {
			select {
			case <-time.After(time.Second):
			case <-ctx.Done():
			}
		}
		cancel()
	})
	x.takeHeaders(answers[0])
	feeds := make([]*feed, len(answers))
	for i, answer := range answers {
		feeds[i] = &feed{lines: bufio.NewReader(answer.Body)}
		err = cmp.Or(err, feeds[i].advance())
	}
	for spoke := (time.Time{}); err == nil; {
		first := slices.MinFunc(feeds, func(a, b *feed) int { return cmp.Compare(a.next.Cursor, b.next.Cursor) })
		if first.next.Entry != nil || first.next.Error != nil || time.Since(spoke) > heartbeat {
			_, err = x.w.Write(first.line)
			err, spoke = errors.Join(err, http.NewResponseController(x.w).Flush()), time.Now()
		}
		if first.next.Error != nil {
			return nil, errAnswered
		}
		err = cmp.Or(err, first.advance())
	}
	changed := &proto.Error{
		Code:   proto.Cancelled,
		Detail: "the fleet's nodes have changed; carry on from the last cursor",
	}
	_ = json.NewEncoder(x.w).Encode(proto.Event{Error: changed}) // The client may have gone.
	return nil, errAnswered
}

func namesOf(nodes []kube.Node) (names []string) {
	for _, node := range nodes {
		names = append(names, node.Name)
	}
	return names
}

package kube

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/sys/unix"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/carrel-vm/carrel/proto"
)

// The times that fence a node, as parts of its lease. Others wait for the whole of it. A node stops its own VMs after
// half, and if its server is dead or stuck the watchdog ends them WatchdogPart after that at the latest.
const (
	renewalPart  = 0.125
	termPart     = 0.5
	WatchdogPart = 0.4
	tickPart     = 0.02
)

// Part is a part of a lease.
func Part(lease time.Duration, part float64) time.Duration {
	return time.Duration(float64(lease) * part)
}

// ErrCutOff ends a term.
var ErrCutOff = proto.Errorf(proto.Unavailable,
	"this node has lost touch with the Kubernetes API server, and runs no session until that is back")

// LeaseOptions are what a Lease is made of. All are required.
type LeaseOptions struct {
	Node string
	// Holder tells this node's state folder from any other under its name.
	Holder   string
	Duration time.Duration
	NodeList *NodeList
	Log      *slog.Logger
	Describe func() Node
	// Regained is called after a term has ended and the next has begun. It must not block.
	Regained func()
}

// Lease is a node's own. A term is a stretch of time throughout which the node is sure that no other counts it as down.
type Lease struct {
	LeaseOptions
	// renewing guards object.
	renewing sync.Mutex
	object   Object[leaseSpec]

	mu    sync.Mutex
	term  context.Context
	end   context.CancelCauseFunc
	until time.Duration
}

// NewLease has no term until it has been renewed.
func NewLease(options LeaseOptions) *Lease {
	l := &Lease{LeaseOptions: options}
	l.term, l.end = context.WithCancelCause(context.Background())
	l.end(ErrCutOff)
	return l
}

// Uptime is a clock that runs on while the host is suspended, as Go's own does not.
func Uptime() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // Every Linux that Go runs on has it.
	return time.Duration(now.Nano())
}

// Term is the present term, which may have ended.
func (l *Lease) Term() context.Context {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.present()
}

func (l *Lease) present() context.Context {
	if l.term.Err() == nil && Uptime() > l.until {
		l.Log.Warn("the lease could not be renewed in time, so every session is being paused")
		l.end(ErrCutOff)
	}
	return l.term
}

// Renew also tells the fleet how the node is now.
func (l *Lease) Renew(ctx context.Context) error {
	l.renewing.Lock()
	defer l.renewing.Unlock()
	asked := Uptime()
	if err := l.write(ctx, l.Holder); err != nil {
		return err
	}
	l.mu.Lock()
	lapsed, first := l.present().Err() != nil, l.until == 0
	l.until = asked + Part(l.Duration, termPart)
	if lapsed {
		l.NodeList.doubt()
		l.term, l.end = context.WithCancelCause(context.Background())
	}
	l.mu.Unlock()
	if lapsed && !first {
		l.Log.Info("the lease is held again")
		l.Regained()
	}
	return nil
}

func (l *Lease) write(ctx context.Context, holder string) (err error) {
	ctx, cancel := context.WithTimeout(ctx, Part(l.Duration, 2*renewalPart))
	defer cancel()
	defer func() {
		// All calls share one connection, and one that has gone silent would be waited on for longer than a term.
		if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
			l.NodeList.cluster.hangUp()
		}
	}()
	o, leases := l.object, l.NodeList.cluster.leases
	l.object = Object[leaseSpec]{}
	if o.Name == "" {
		if o, err = leases.Get(ctx, leasePrefix+l.Node); proto.CodeOf(err) == proto.NotFound {
			o = Named(leasePrefix+l.Node, leaseSpec{})
		} else if err != nil {
			return err
		} else if o.Spec.Holder != l.Holder && l.NodeList.note(o).State != proto.NodeDown {
			return errors.New(
				"a server with another state folder holds the lease of this node's name, and has to fall silent first",
			)
		}
	}
	status, _ := json.Marshal(l.Describe()) // Its fields are plain.
	o.Labels = map[string]string{nodeLabel: "true"}
	o.Annotations = map[string]string{statusAnnotation: string(status)}
	o.Spec = leaseSpec{holder, int64(l.Duration / time.Second), time.Now().UTC().Format(metav1.RFC3339Micro)}
	if o, err = leases.Put(ctx, o); err == nil {
		l.object = o
		l.NodeList.note(o)
	}
	return err
}

// Acquire renews until that works.
func (l *Lease) Acquire(ctx context.Context) error {
	for said := ""; ; {
		err := l.Renew(ctx)
		if err == nil {
			return nil
		}
		if ctx.Err() == nil && said != err.Error() {
			said = err.Error()
			l.Log.Warn("the lease cannot be renewed", "error", err)
		}
		select {
		case <-time.After(Part(l.Duration, tickPart)):
		case <-ctx.Done():
			return errors.Join(context.Cause(ctx), err)
		}
	}
}

// Keep renews the lease, and ends each term on time, until ctx ends. It calls alive often,
// whatever the API server does.
func (l *Lease) Keep(ctx context.Context, alive func()) {
	var renewer sync.WaitGroup
	defer renewer.Wait()
	renewer.Go(func() {
		every(ctx, Part(l.Duration, renewalPart), func() { _ = l.Acquire(ctx) }) // It fails only as ctx ends.
	})
	every(ctx, Part(l.Duration, tickPart), func() { l.Term(); alive() })
}

func every(ctx context.Context, d time.Duration, work func()) {
	for {
		select {
		case <-time.After(d):
			work()
		case <-ctx.Done():
			return
		}
	}
}

// Release tells the fleet that the node, which must run no session any more, is down.
func (l *Lease) Release(ctx context.Context) error {
	l.renewing.Lock()
	defer l.renewing.Unlock()
	l.mu.Lock()
	l.end(ErrCutOff)
	l.mu.Unlock()
	return l.write(ctx, "")
}

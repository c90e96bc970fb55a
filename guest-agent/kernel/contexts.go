package kernel

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/carrel-vm/carrel/guest-agent/process"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

const maxContexts = 64

// temporaryEnv sets variables until the end of the next run that is not silent.
const temporaryEnv = `import IPython, json, os
events, lent = IPython.get_ipython().events, json.loads(%s)
before = {name: os.environ[name] for name in lent if name in os.environ}
os.environ.update(lent)
def take_back(_):
    events.unregister("post_run_cell", take_back)
    for name in lent: os.environ.pop(name, None)
    os.environ.update(before)
events.register("post_run_cell", take_back)`

// withJSON puts a value in a script that reads it with json.loads.
func withJSON(script string, value any) string {
	data, _ := json.Marshal(value) // Its fields are plain.
	quoted, _ := json.Marshal(string(data))
	return fmt.Sprintf(script, quoted)
}

// Contexts are the guest's named kernels.
type Contexts struct {
	spawner *process.Spawner
	// spare is the template's kernel, until a context takes it.
	spare atomic.Pointer[kernel]

	mu  sync.Mutex
	all []*namedContext
}

type namedContext struct {
	proto.CreateContext
	createdAt time.Time
	// turn is held for a run or a start.
	turn    chan struct{}
	kernel  atomic.Pointer[kernel]
	deleted atomic.Bool
}

// NewContexts makes an empty set.
func NewContexts(spawner *process.Spawner) *Contexts { return &Contexts{spawner: spawner} }

func (c *Contexts) find(name string) (*namedContext, error) {
	if i := slices.IndexFunc(c.all, func(n *namedContext) bool { return n.Name == name }); i >= 0 {
		return c.all[i], nil
	}
	return nil, proto.Errorf(proto.NotFound, "context %s not found", proto.Quote(name))
}

func (c *Contexts) get(name string) (*namedContext, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.find(name)
}

// add lists a context, with no kernel yet. If the name is taken, it returns that context and an error.
func (c *Contexts) add(request proto.CreateContext) (*namedContext, error) {
	account, err := process.LookUp(process.DefaultUser)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if other, _ := c.find(request.Name); other != nil {
		return other, proto.Errorf(proto.Conflict, "there is already a context named %s", proto.Quote(request.Name))
	}
	if len(c.all) >= maxContexts {
		return nil, proto.Errorf(proto.NoCapacity, "the session is at its limit of %d contexts", maxContexts)
	}
	request.Language = cmp.Or(request.Language, proto.Python)
	request.Cwd = account.Resolve(request.Cwd)
	n := &namedContext{CreateContext: request, createdAt: time.Now().UTC(), turn: make(chan struct{}, 1)}
	c.all = append(c.all, n)
	return n, nil
}

// ready takes a context's turn, and returns a live kernel. lost is the kernel that was found dead, if one was.
func (c *Contexts) ready(ctx context.Context, n *namedContext) (k, lost *kernel, err error) {
	select {
	case n.turn <- struct{}{}:
	case <-ctx.Done():
		return nil, nil, ctx.Err()
	}
	k = n.kernel.Load()
	if !n.deleted.Load() && (k == nil || k.isDead()) {
		lost = k
		if k, err = c.kernelFor(ctx, n.CreateContext); err == nil {
			n.kernel.Store(k)
		}
	}
	if err == nil && n.deleted.Load() {
		n.end()
		err = proto.Errorf(proto.NotFound, "context %s has been deleted", proto.Quote(n.Name))
	}
	if err != nil {
		<-n.turn
	}
	return k, lost, err
}

func (n *namedContext) end() {
	if k := n.kernel.Swap(nil); k != nil {
		k.kill()
	}
}

func (n *namedContext) info() proto.Context {
	return proto.Context{Name: n.Name, Language: n.Language, Cwd: n.Cwd, Busy: len(n.turn) > 0, CreatedAt: n.createdAt}
}

// Create starts a context.
func (c *Contexts) Create(ctx context.Context, request proto.CreateContext) (proto.Context, error) {
	n, err := c.add(request)
	if err != nil {
		return proto.Context{}, err
	}
	if _, _, err := c.ready(ctx, n); err != nil {
		_ = c.Delete(n.Name) // Someone else may have.
		return proto.Context{}, err
	}
	<-n.turn
	return n.info(), nil
}

// List describes the contexts.
func (c *Contexts) List() []proto.Context {
	c.mu.Lock()
	defer c.mu.Unlock()
	list := make([]proto.Context, len(c.all))
	for i, n := range c.all {
		list[i] = n.info()
	}
	return list
}

// Delete ends a context, and all that it started.
func (c *Contexts) Delete(name string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	n, err := c.find(name)
	if err != nil {
		return err
	}
	c.all = slices.DeleteFunc(c.all, func(other *namedContext) bool { return other == n })
	n.deleted.Store(true)
	n.end()
	return nil
}

// Restart gives a context a new kernel.
func (c *Contexts) Restart(ctx context.Context, name string) error {
	n, err := c.get(name)
	if err != nil {
		return err
	}
	n.end()
	if _, _, err := c.ready(ctx, n); err != nil {
		return err
	}
	<-n.turn
	return nil
}

// Interrupt raises KeyboardInterrupt in the code that a context is running, if it is running any.
func (c *Contexts) Interrupt(name string) error {
	n, err := c.get(name)
	if err != nil {
		return err
	}
	if k := n.kernel.Load(); k != nil {
		if run := k.current.Load(); !isClosed(run.answered) {
			run.interrupt(k.target())
		}
	}
	return nil
}

// executeWithEnv is submit for an ipykernel.
func (k *kernel) executeWithEnv(ctx context.Context, code string, env map[string]string) (*Run, error) {
	if len(env) > 0 {
		// Given up half way, it would leave the variables to another's run.
		if err := k.setUp(context.WithoutCancel(ctx), withJSON(temporaryEnv, env)); err != nil {
			return nil, err
		}
	}
	return k.execute(code, false)
}

// Run starts some code, once the code before it in its context has ended.
func (c *Contexts) Run(ctx context.Context, request guest.Code) (*Run, error) {
	n, err := c.get(request.Context)
	for _, language := range proto.Languages() {
		if n == nil && request.Context == language.DefaultContext() {
			n, err = c.add(proto.CreateContext{Name: request.Context, Language: language, Env: request.Env})
		}
	}
	if n == nil {
		return nil, err
	}
	if request.Language != "" && request.Language != n.Language {
		return nil, proto.Errorf(proto.Invalid, "context %s runs %s, not %s", proto.Quote(n.Name), n.Language, request.Language)
	}
	k, lost, err := c.ready(ctx, n)
	if err != nil {
		return nil, err
	}
	run, err := k.submit(ctx, request.Code, request.RunEnv)
	if err != nil {
		<-n.turn
		return nil, fmt.Errorf("send the code to the kernel: %w", err)
	}
	if lost != nil {
		cause, advice := ending(lost)
		note := "[The last kernel " + cause + ", and its variables are lost. This is a new one." + advice + "]\n"
		run.update(func() { run.add(proto.CodeEvent{Type: proto.EventStderr, Text: note}) })
	}
	go func() { // It outlives a call that a pause has cut, and ends with the code.
		run.supervise(k, request.Timeout)
		if !isClosed(run.answered) {
			n.kernel.CompareAndSwap(k, nil)
		}
		<-n.turn
		run.finish()
	}()
	return run, nil
}

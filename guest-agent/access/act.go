package access

import (
	"context"
	"errors"
	"image"
	"slices"
	"time"

	"github.com/carrel-vm/carrel/guest-agent/display"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

const (
	actTimeout = 50 * time.Second
	// effectTimeout is how long a program gets to do what it has agreed to.
	effectTimeout = 20 * time.Second
	// scrollAnywhere lets a program scroll as little as it must.
	scrollAnywhere = uint32(6)
)

// target is an element that has just been found to be what its ref says.
type target struct {
	*round
	known
	screen Screen
	states states
}

func (t *target) String() string { return "the " + t.role + " " + proto.Quote(t.name) }

// with finds the element that a ref stands for, and acts on it, within actTimeout.
func (r *Reader) with(ctx context.Context, screen Screen, ref string, act func(*target) error) error {
	ctx, cancel := context.WithTimeout(ctx, actTimeout)
	defer cancel()
	bus, err := r.connect(ctx)
	if err != nil {
		return err
	}
	k, ok := r.refs.get(ref)
	if !ok {
		return proto.Errorf(proto.NotFound, "the ref %s is stale or was never given; read the tree again",
			proto.Quote(ref))
	}
	t := &target{round: &round{ctx: ctx, bus: bus}, known: k, screen: screen}
	if err = t.verify(ref); err == nil {
		err = act(t)
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return proto.Errorf(proto.Timeout, "the program that has %v did not answer within %v", t, actTimeout)
	}
	return err
}

// verify fails if the element has gone, has changed, or is blocked. It looks for a grid's cell again by its place.
func (t *target) verify(ref string) error {
	same, err := t.check()
	if err != nil {
		return err
	}
	if !same && t.grid.exists() {
		t.askAt(&t.object, t.grid, t.place)
		if err := t.wait(); err != nil {
			return err
		}
		if same, err = t.check(); err != nil {
			return err
		}
	}
	if !same {
		return proto.Errorf(proto.NotFound, "the ref %s is stale: %v has gone or changed; read the tree again",
			proto.Quote(ref), t)
	}
	return t.checkNotBlocked()
}

// check reads the element's states, and reports whether it still has the role and the name of its ref.
func (t *target) check() (same bool, err error) {
	e := element{placed: t.placed}
	e.askState(t.round)
	e.askRole(t.round)
	t.get(&e.name, t.object, "Accessible.Name")
	err = t.wait()
	t.states = statesOf(e.stateWords)
	return !t.states.any(defunct) && e.roleNumber == t.roleNumber && e.name == t.name, err
}

// checkNotBlocked refuses what a modal would swallow.
func (t *target) checkNotBlocked() error {
	stack, err := t.screen.Stack()
	if err != nil {
		return err
	}
	if over := modalOver(stack, t.window); over != nil {
		return proto.Errorf(proto.Conflict, "%v is blocked by the dialog %s; answer or close that first",
			t, proto.Quote(over.Title))
	}
	var words []uint32
	if err := t.now(&words, t.blocker, "Accessible.GetState"); err != nil {
		return err
	}
	if states := statesOf(words); states.any(showing) && !states.any(defunct) {
		return proto.Errorf(proto.Conflict, "%v is blocked by a dialog in its window; answer or close that first", t)
	}
	return nil
}

func (t *target) readStates() error {
	var words []uint32
	err := t.now(&words, t.object, "Accessible.GetState")
	t.states = statesOf(words)
	return err
}

// until waits for an effect. Firefox agrees at once, and acts later in another process.
func (t *target) until(done func() (bool, error)) (bool, error) {
	for giveUp := time.Now().Add(effectTimeout); ; {
		if ok, err := done(); ok || err != nil || time.Now().After(giveUp) {
			return ok, err
		}
		if err := pause(t.ctx, pollInterval/2); err != nil {
			return false, err
		}
	}
}

// box is the part of the element that is in view.
func (t *target) box() (image.Rectangle, error) {
	all := append([]placed{t.placed}, t.clippers...)
	boxes := make([]extents, len(all))
	for i, p := range all {
		t.ask(&boxes[i], p.object, "Component.GetExtents", onScreen)
	}
	if err := t.readStates(); err != nil || !t.states.any(showing) {
		return image.Rectangle{}, err
	}
	box := boundsOf(t.screen)
	for i, b := range boxes {
		box = box.Intersect(b.rect().Add(all[i].shift))
	}
	return box, nil
}

func (t *target) client() (*display.Client, []display.Client, error) {
	stack, err := t.screen.Stack()
	if i := slices.IndexFunc(stack, func(c display.Client) bool { return c.ID == t.window }); i >= 0 {
		return &stack[i], stack, err
	}
	return nil, stack, err
}

// scrollIntoView scrolls to the element if it is out of view, and returns its box.
func (t *target) scrollIntoView() (box image.Rectangle, err error) {
	if box, err = t.box(); err != nil || !box.Empty() {
		return box, err
	}
	scrolls := false
	if err := t.now(&scrolls, t.object, "Component.ScrollTo", scrollAnywhere); err != nil {
		return box, err
	}
	if !scrolls && len(t.clippers) > 0 {
		// GTK does not scroll on request, but does follow the focus.
		if err := t.now(&scrolls, t.object, "Component.GrabFocus"); err != nil {
			return box, err
		}
	}
	if scrolls {
		hasSettled := func() (_ bool, err error) {
			last := box
			box, err = t.box()
			return !box.Empty() && box == last, err
		}
		if _, err := t.until(hasSettled); err != nil {
			return box, err
		}
	}
	if box.Empty() {
		return box, proto.Errorf(proto.Conflict, "%v is out of view; open its menu or tab, or scroll to it", t)
	}
	return box, nil
}

// Locate brings an element into view and to the top, and says where a click would reach it.
func (r *Reader) Locate(ctx context.Context, screen Screen, ref string) (point guest.Point, err error) {
	err = r.with(ctx, screen, ref, func(t *target) error {
		for raised := false; ; raised = true {
			client, stack, err := t.client()
			if err != nil {
				return err
			}
			if client == nil || client.Mapped || raised {
				box, err := t.scrollIntoView()
				at := centre(box)
				cover := coverOf(stack, t.window, at)
				point.X, point.Y = at.X, at.Y
				if err != nil || cover == nil || t.popsUp {
					return err
				}
				if raised || client == nil || client.Background {
					return proto.Errorf(proto.Conflict, "%v is under the window %s; close or move that first",
						t, proto.Quote(cover.Title))
				}
			}
			if err := screen.Focus(t.ctx, t.window); err != nil {
				return err
			}
		}
	})
	return point, err
}

// Focus gives an element the keyboard.
func (r *Reader) Focus(ctx context.Context, screen Screen, ref string) error {
	return r.with(ctx, screen, ref, (*target).focus)
}

// awaitFocus asks again now and then. A program that is slow to see its window become active may then give the focus
// back to the element that had it last.
func (t *target) awaitFocus() (bool, error) {
	const askAgain = 2 * time.Second
	asked := time.Now()
	return t.until(func() (bool, error) {
		if err := t.readStates(); err != nil || t.states.any(focused) {
			return err == nil, err
		}
		if time.Since(asked) < askAgain {
			return false, nil
		}
		asked = time.Now()
		return false, t.now(new(bool), t.object, "Component.GrabFocus")
	})
}

func (t *target) focus() error {
	client, _, err := t.client()
	if err != nil {
		return err
	}
	if client != nil && !client.Background && !t.popsUp {
		if err := t.screen.Focus(t.ctx, t.window); err != nil {
			return err
		}
	}
	if t.role == "frame" || t.role == "dialog" {
		return nil
	}
	agreed := false
	if err := t.now(&agreed, t.object, "Component.GrabFocus"); err != nil {
		return err
	}
	if agreed {
		agreed, err = t.awaitFocus()
	}
	if err == nil && !agreed {
		return proto.Errorf(proto.Conflict, "%v does not take the focus; click it instead", t)
	}
	return err
}

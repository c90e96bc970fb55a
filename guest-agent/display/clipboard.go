package display

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jezek/xgb"
	"github.com/jezek/xgb/xproto"

	"github.com/carrel-vm/carrel/proto"
)

const (
	pastePatience = 20 * time.Second
	// maxPropertyWrite keeps a request under the core protocol's 256 KiB.
	maxPropertyWrite = 128 << 10
)

var utf8Targets = []string{"UTF8_STRING", "text/plain;charset=utf-8", "text/plain", "TEXT"}

// X has no clipboard store: whoever copied last answers each paste. After SetClipboard that is the agent.
type clipboard struct {
	text atomic.Pointer[[]byte]
	// reading is held while the agent's window is the target of a paste.
	reading sync.Mutex
}

// SetClipboard makes text the clipboard.
func (c *Conn) SetClipboard(text []byte) error {
	c.clipboard.text.Store(&text)
	return xproto.SetSelectionOwnerChecked(c.x, c.own, c.atoms["CLIPBOARD"], xproto.TimeCurrentTime).Check()
}

func (c *Conn) answerPaste(request xproto.SelectionRequestEvent) {
	property := request.Property
	if property == xproto.AtomNone {
		property = request.Target
	}
	text := c.clipboard.text.Load()
	offered := []xproto.Atom{c.atoms["TARGETS"], xproto.AtomString}
	for _, name := range utf8Targets {
		offered = append(offered, c.atoms[name])
	}
	switch {
	case text == nil || !slices.Contains(offered, request.Target):
		property = xproto.AtomNone
	case request.Target == c.atoms["TARGETS"]:
		list := make([]byte, 4*len(offered))
		for i, atom := range offered {
			xgb.Put32(list[4*i:], uint32(atom))
		}
		xproto.ChangeProperty(c.x, xproto.PropModeReplace, request.Requestor, property, xproto.AtomAtom, 32, uint32(len(offered)), list)
	case request.Target == xproto.AtomString:
		c.writeText(request.Requestor, property, xproto.AtomString, asLatin1(*text))
	case request.Target == c.atoms["TEXT"]:
		c.writeText(request.Requestor, property, c.atoms["UTF8_STRING"], *text)
	default:
		c.writeText(request.Requestor, property, request.Target, *text)
	}
	answer := xproto.SelectionNotifyEvent{Time: request.Time, Requestor: request.Requestor, Selection: request.Selection, Target: request.Target, Property: property}
	xproto.SendEvent(c.x, false, request.Requestor, 0, string(answer.Bytes()))
}

func (c *Conn) writeText(window xproto.Window, property, kind xproto.Atom, text []byte) {
	xproto.ChangeProperty(c.x, xproto.PropModeReplace, window, property, kind, 8, 0, nil)
	for part := range slices.Chunk(text, maxPropertyWrite) {
		xproto.ChangeProperty(c.x, xproto.PropModeAppend, window, property, kind, 8, uint32(len(part)), part)
	}
}

func asLatin1(text []byte) []byte {
	var out []byte
	for _, r := range string(text) {
		if r > 0xff {
			r = '?'
		}
		out = append(out, byte(r))
	}
	return out
}

// Clipboard returns the clipboard's text, which is empty if it holds none.
func (c *Conn) Clipboard(ctx context.Context) ([]byte, error) {
	// A ctrl+c just before this call has not copied anything until the program has read it.
	if err := c.awaitFocused(ctx); err != nil && proto.CodeOf(err) != proto.Timeout {
		return nil, err
	}
	c.clipboard.reading.Lock()
	defer c.clipboard.reading.Unlock()
	for _, target := range []xproto.Atom{c.atoms["UTF8_STRING"], xproto.AtomString} {
		text, err := c.paste(ctx, target)
		if errors.Is(err, errTimedOut) {
			return nil, proto.Errorf(proto.Timeout, "the program that holds the clipboard did not answer within %v", pastePatience)
		} else if err != nil || len(text) > 0 {
			return asUTF8(text), err
		}
	}
	return nil, nil
}

func (c *Conn) paste(ctx context.Context, target xproto.Atom) ([]byte, error) {
	property := c.atoms["CARREL_PASTE"]
	answers, stop := c.listen(func(event xgb.Event) bool { _, ok := event.(xproto.SelectionNotifyEvent); return ok })
	defer stop()
	xproto.ConvertSelection(c.x, c.own, c.atoms["CLIPBOARD"], target, property, xproto.TimeCurrentTime)
	answer, err := c.next(ctx, answers, pastePatience)
	if err != nil || answer.(xproto.SelectionNotifyEvent).Property == xproto.AtomNone {
		return nil, err
	}
	// Large text comes in parts: each deletion of the property asks for the next, and an empty one ends it.
	parts, stop := c.listen(func(event xgb.Event) bool {
		change, ok := event.(xproto.PropertyNotifyEvent)
		return ok && change.Window == c.own && change.State == xproto.PropertyNewValue
	})
	defer stop()
	var text []byte
	for inParts := false; ; {
		reply, err := xproto.GetProperty(c.x, true, c.own, property, xproto.GetPropertyTypeAny, 0, proto.MaxClipboardBytes/4).Reply()
		switch {
		case err != nil:
			return nil, err
		case reply.BytesAfter > 0 || len(text)+len(reply.Value) > proto.MaxClipboardBytes:
			return nil, proto.Errorf(proto.TooLarge, "the clipboard is past the limit of %d MiB", proto.MaxClipboardBytes>>20)
		case reply.Type == c.atoms["INCR"]:
			inParts = true
		case !inParts || len(reply.Value) == 0:
			return append(text, reply.Value...), nil
		default:
			text = append(text, reply.Value...)
		}
		if _, err := c.next(ctx, parts, pastePatience); err != nil {
			return nil, err
		}
	}
}

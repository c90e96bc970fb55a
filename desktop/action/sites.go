package action

import (
	"context"
	"slices"
	"time"

	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

// pageTimeLimit bounds the wait for a page that a secret is to be typed into, and each reading of it.
const pageTimeLimit = 40 * time.Second

// Secret is one that can be typed.
type Secret interface {
	// Typed is what typing it enters at a time.
	Typed(time.Time) (string, error)
	// IsBoundToSites reports whether it is only for some pages, and CheckPage refuses the address of any other.
	IsBoundToSites() bool
	CheckPage(address string) error
}

func (b *Batch) typeSecret(ctx context.Context, name string) error {
	secret, err := b.Secret(name)
	if err != nil {
		return err
	}
	if secret.IsBoundToSites() {
		if err := b.checkSite(ctx, secret); err != nil {
			return err
		}
	}
	text, err := secret.Typed(time.Now())
	if err != nil {
		return err
	}
	if err := b.VM.Agent.Type(ctx, text); err != nil {
		// The guest's own words might quote it.
		return proto.Errorf(proto.CodeOf(err), "secret %q was not typed whole", name)
	}
	return nil
}

// checkSite refuses unless the keyboard is in a field of a page that the secret is for.
func (b *Batch) checkSite(ctx context.Context, secret Secret) error {
	look := func() (pageLook, error) { return b.lookForPage(ctx) }
	address, err := awaitPage(time.Now().Add(pageTimeLimit), look)
	if err != nil {
		return err
	}
	return secret.CheckPage(address)
}

// pageLook is the result of one look for the page that has the keyboard.
type pageLook struct {
	// address is empty if the keyboard is in no page.
	address string
	// doubt says why the look could not tell, if it could not.
	doubt string
}

// awaitPage looks until it can tell where the keyboard is. A busy browser misses a ping now and then, which is no
// reason to refuse a secret.
func awaitPage(deadline time.Time, look func() (pageLook, error)) (address string, _ error) {
	for {
		seen, err := look()
		if err != nil || seen.doubt == "" {
			return seen.address, err
		}
		if time.Now().After(deadline) {
			return "", proto.Errorf(proto.Timeout,
				"the secret was not typed, since the page that has the keyboard could not be found out in %v: %s",
				pageTimeLimit, seen.doubt)
		}
	}
}

func (b *Batch) lookForPage(ctx context.Context) (pageLook, error) {
	var settled proto.Result
	if err := b.settle(ctx, proto.Action{Type: "screenshot"}, &settled); err != nil {
		return pageLook{}, err
	}
	// A click that has yet to be handled may be about to move the keyboard.
	if settled.Busy == busyWords[guest.BusyUnread] || settled.Busy == noVerdict {
		return pageLook{doubt: settled.Busy}, nil
	}
	windows, err := b.VM.Agent.Windows(ctx)
	if err != nil {
		return pageLook{}, err
	}
	focused := slices.IndexFunc(windows, func(w proto.Window) bool { return w.Focused })
	if focused < 0 {
		return pageLook{}, nil
	}
	query := guest.TreeQuery{Window: windows[focused].ID, MaxNodes: proto.MaxNodes, Timeout: pageTimeLimit}
	tree, err := b.VM.Agent.Tree(ctx, query)
	if err != nil {
		return pageLook{}, err
	}
	if tree.Unfinished {
		return pageLook{doubt: "the focused window could not be read to its end"}, nil
	}
	return pageLook{address: pageOfKeyboard(tree.Nodes)}, nil
}

// pageOfKeyboard is the address of the innermost page or frame that holds the field which has the keyboard. It is empty if
// there is no such field, or any doubt. The browser's own address bar is in no page.
func pageOfKeyboard(nodes []proto.Node) (address string) {
	// pages are the documents that hold the node at hand.
	var pages []proto.Node
	for _, node := range nodes {
		pages = slices.DeleteFunc(pages, func(page proto.Node) bool { return page.Depth >= node.Depth })
		if node.Role == "document web" {
			pages = append(pages, node)
		}
		if !node.Has("focused") || !node.Has("editable") {
			continue
		}
		if len(pages) == 0 || node.Has(proto.StateCovered) {
			return ""
		}
		innermost := pages[len(pages)-1].Value
		if innermost == "" || address != "" && address != innermost {
			return ""
		}
		address = innermost
	}
	return address
}

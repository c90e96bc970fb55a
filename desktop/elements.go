package desktop

import (
	"cmp"
	"context"
	"image"
	"slices"

	"github.com/carrel-vm/carrel/capture"
	"github.com/carrel-vm/carrel/input"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

const (
	defaultMaxNodes = 1000
	defaultTreeMS   = 10_000
	// maxMarkedCells keeps a spreadsheet from being hidden under numbers.
	maxMarkedCells = 100
)

// markedRoles are those of the elements that can be used.
var markedRoles = []string{
	"button", "canvas", "check box", "check menu item", "combo box", "entry", "icon", "link", "list item", "menu", "menu item", "page tab", "password text", "push button menu",
	"radio button", "radio menu item", "slider", "spin button", "switch", "table cell", "table column header", "terminal", "text", "toggle button", "tree item",
}

func treeQuery(a proto.Action) guest.TreeQuery {
	return guest.TreeQuery{
		Window: a.Window, Role: a.Role, Name: a.Name, Hidden: a.Hidden,
		MaxNodes: cmp.Or(a.MaxNodes, defaultMaxNodes), Timeout: milliseconds(cmp.Or(a.TimeoutMS, defaultTreeMS)),
	}
}

func (b *batch) tree(ctx context.Context, a proto.Action, result *proto.Result) error {
	query := treeQuery(a)
	query.Widen = a.Role != "" || a.Name != ""
	tree, err := b.inst.agent.Tree(ctx, query)
	if b.give(tree, result); a.Format == "text" {
		result.Nodes, result.Text = nil, new(result.Outline())
	}
	return err
}

func (b *batch) give(tree guest.Tree, result *proto.Result) {
	result.Nodes, result.Truncated, result.Unresponsive = tree.Nodes, &tree.Truncated, tree.Unresponsive
	result.TimedOut = tree.Unfinished && tree.Truncated
	for _, node := range tree.Nodes {
		b.bytes += 200 + len(node.Name) + len(node.Value)
	}
	b.countWindows(tree.Unresponsive)
}

// focus takes a window or a ref, or from a dialect a role and a name.
func (b *batch) focus(ctx context.Context, a proto.Action) error {
	if a.Role != "" {
		var found proto.Result
		if err := b.awaitElement(ctx, a, &found); err != nil {
			return err
		}
		a.Ref = found.Nodes[0].Ref
	}
	if a.Ref != "" {
		return b.inst.agent.FocusElement(ctx, a.Ref)
	}
	return b.inst.agent.Focus(ctx, a.Window)
}

// marks numbers the elements in view that can be used, and makes them the result's nodes.
func (b *batch) marks(ctx context.Context, a proto.Action, result *proto.Result) (marks []capture.Mark, err error) {
	tree, err := b.inst.agent.Tree(ctx, treeQuery(proto.Action{TimeoutMS: a.TimeoutMS}))
	cells := 0
	tree.Nodes = slices.DeleteFunc(tree.Nodes, func(n proto.Node) bool {
		if n.Role == "table cell" {
			cells++
		}
		return n.Box == nil || n.Ref == "" || n.Has(proto.StateCovered) || !n.Has("enabled") || !slices.Contains(markedRoles, n.Role) ||
			a.Region != nil && !rectOf(n.Box).Overlaps(rectOf(a.Region))
	})
	if cells > maxMarkedCells {
		tree.Nodes = slices.DeleteFunc(tree.Nodes, func(n proto.Node) bool { return n.Role == "table cell" })
	}
	for i := range tree.Nodes {
		tree.Nodes[i].Mark, tree.Nodes[i].Depth = i+1, 0
		marks = append(marks, capture.Mark{Number: i + 1, Box: rectOf(tree.Nodes[i].Box)})
	}
	b.give(tree, result)
	return marks, err
}

func rectOf(r proto.Region) image.Rectangle { return image.Rect(r[0], r[1], r[0]+r[2], r[1]+r[3]) }

// aim makes the events of an action whose place is known only now: an element's, or the pointer's.
func (b *batch) aim(ctx context.Context, a step) (_ step, err error) {
	var at guest.Point
	switch {
	case a.Ref != "":
		at, err = b.inst.agent.Locate(ctx, a.Ref)
	case startsAtPointer(a.Action):
		at, err = b.inst.agent.Pointer(ctx)
	default:
		return a, nil
	}
	if err == nil {
		a.events, err = input.Events(aimed(a.Action, at), b.session.screen())
	}
	return a, err
}

func startsAtPointer(a proto.Action) bool {
	return a.Type == "drag" && a.Path == nil && a.X != nil && a.Y != nil
}

func aimed(a proto.Action, at guest.Point) proto.Action {
	if a.Ref != "" {
		a.X, a.Y = &at.X, &at.Y
	} else if startsAtPointer(a) {
		a.Path = [][]int{{at.X, at.Y}, {*a.X, *a.Y}}
	}
	return a
}

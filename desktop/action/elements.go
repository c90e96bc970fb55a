package action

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
	"button", "canvas", "check box", "check menu item", "combo box", "entry", "icon", "link", "list item", "menu",
	"menu item", "page tab", "password text", "push button menu", "radio button", "radio menu item", "slider",
	"spin button", "switch", "table cell", "table column header", "terminal", "text", "toggle button", "tree item",
}

// TreeQuery is what an action asks of the accessibility tree, with its defaults.
func TreeQuery(a proto.Action) guest.TreeQuery {
	return guest.TreeQuery{
		Window:   a.Window,
		Role:     a.Role,
		Name:     a.Name,
		Hidden:   a.Hidden,
		MaxNodes: cmp.Or(a.MaxNodes, defaultMaxNodes),
		Timeout:  proto.Milliseconds(cmp.Or(a.TimeoutMS, defaultTreeMS)),
	}
}

func (b *Batch) tree(ctx context.Context, a proto.Action, result *proto.Result) error {
	query := TreeQuery(a)
	query.Widen = a.Role != "" || a.Name != ""
	tree, err := b.VM.Agent.Tree(ctx, query)
	b.setNodes(result, tree)
	if a.Format == "text" {
		result.Text = new(result.Outline())
		result.Nodes = nil
	}
	return err
}

// setNodes makes a tree the result, and counts its size.
func (b *Batch) setNodes(result *proto.Result, tree guest.Tree) {
	const overhead = 200
	result.Nodes = tree.Nodes
	result.Truncated = &tree.Truncated
	result.Unresponsive = tree.Unresponsive
	result.TimedOut = tree.Unfinished && tree.Truncated
	for _, node := range tree.Nodes {
		b.bytes += overhead + len(node.Name) + len(node.Value)
	}
	b.countWindows(tree.Unresponsive)
}

// focus takes a window or a ref, or from a dialect a role and a name.
func (b *Batch) focus(ctx context.Context, a proto.Action) error {
	if a.Role != "" {
		var found proto.Result
		if err := b.awaitElement(ctx, a, &found); err != nil {
			return err
		}
		a.Ref = found.Nodes[0].Ref
	}
	if a.Ref != "" {
		return b.VM.Agent.FocusElement(ctx, a.Ref)
	}
	return b.VM.Agent.Focus(ctx, a.Window)
}

// marks numbers the elements in view that can be used, and makes them the result's nodes.
func (b *Batch) marks(ctx context.Context, a proto.Action, result *proto.Result) (marks []capture.Mark, err error) {
	tree, err := b.VM.Agent.Tree(ctx, TreeQuery(proto.Action{TimeoutMS: a.TimeoutMS}))
	tree.Nodes = markable(tree.Nodes, a.Region)
	for i := range tree.Nodes {
		node := &tree.Nodes[i]
		node.Mark, node.Depth = i+1, 0
		marks = append(marks, capture.Mark{Number: node.Mark, Box: rectOf(node.Box)})
	}
	b.setNodes(result, tree)
	return marks, err
}

// markable keeps the nodes that can be used, and with a region only those that show in it.
func markable(nodes []proto.Node, region proto.Region) []proto.Node {
	cells := 0
	for _, node := range nodes {
		if node.Role == "table cell" {
			cells++
		}
	}
	return slices.DeleteFunc(nodes, func(n proto.Node) bool {
		switch {
		case n.Box == nil || n.Ref == "" || !slices.Contains(markedRoles, n.Role):
			return true
		case n.Has(proto.StateCovered) || !n.Has("enabled"):
			return true
		case n.Role == "table cell" && cells > maxMarkedCells:
			return true
		}
		return region != nil && !rectOf(n.Box).Overlaps(rectOf(region))
	})
}

func rectOf(r proto.Region) image.Rectangle { return image.Rect(r[0], r[1], r[0]+r[2], r[1]+r[3]) }

// aim makes the events of a step whose place is known only now: an element's, or the pointer's.
func (b *Batch) aim(ctx context.Context, step Step) (_ Step, err error) {
	var at guest.Point
	switch {
	case step.Ref != "":
		at, err = b.VM.Agent.Locate(ctx, step.Ref)
	case startsAtPointer(step.Action):
		at, err = b.VM.Agent.Pointer(ctx)
	default:
		return step, nil
	}
	if err != nil {
		return step, err
	}
	step.events, err = input.Events(aimedAt(step.Action, at), b.Session.Screen())
	return step, err
}

func startsAtPointer(a proto.Action) bool {
	return a.Type == "drag" && a.Path == nil && a.X != nil && a.Y != nil
}

func aimedAt(a proto.Action, at guest.Point) proto.Action {
	if a.Ref != "" {
		a.X, a.Y = &at.X, &at.Y
	} else if startsAtPointer(a) {
		a.Path = [][]int{{at.X, at.Y}, {*a.X, *a.Y}}
	}
	return a
}

package desktop

import (
	"slices"

	"github.com/carrel-vm/carrel/desktop/identity"
	"github.com/carrel-vm/carrel/proto"
)

var (
	inputOperations = []string{"move", "click", "button_down", "button_up", "drag", "scroll", "type", "key", "key_down", "key_up"}
	// Whoever can type can open a terminal, so its like is no further right.
	controlOperations = slices.Concat(inputOperations, []string{
		"watch", "take_over", "hand_back", "clipboard_get", "clipboard_set", "terminal", "process_stdin", "process_resize",
		"file_read", "file_write", "file_list", "file_pack", "journal", "snapshots", "recording",
	})
	manageOperations = slices.Concat(controlOperations, []string{"pause", "resume", "reboot", "snapshot", "restore", "fork"})
)

// linkOperations are what each kind of link may do.
var linkOperations = map[identity.Role][]string{
	identity.Watcher:    {"watch"},
	identity.Controller: controlOperations,
	identity.Manager:    manageOperations,
	identity.Invited:    {"sign_in"},
	identity.Operator:   slices.Concat(manageOperations, []string{"sign_out", "server", "list", "recordings", "images", "create", "delete", "link", "egress_set"}),
}

// authorize is the road's policy step. It sees every operation with its arguments, before anything is done.
func (c *Caller) authorize(op operation) error {
	switch who := c.who; {
	case who.Role == identity.Admin || op.partOfAllowed:
	case who.Lapsed() != nil:
		return who.Lapsed()
	case who.Session != "" && op.session != who.Session:
		return proto.Errorf(proto.Denied, "this link is for session %s alone", who.Session)
	case op.name == "connect" && who.Role == identity.Visitor(op.args["port"].(int)):
		return nil
	case !slices.Contains(linkOperations[who.Role], op.name):
		return proto.Errorf(proto.Denied, "a link with the right to %s does not allow %s", who.Role.Access(), op.name)
	}
	return c.checkControl(op)
}

// May reports whether the caller's rights include an operation.
func (c *Caller) May(name string) bool {
	return c.who.Role == identity.Admin || slices.Contains(linkOperations[c.who.Role], name)
}

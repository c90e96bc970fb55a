package auth

import (
	"cmp"
	"strings"
	"unicode/utf8"

	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/desktop/auth/policy"
	"github.com/carrel-vm/carrel/desktop/journal"
	"github.com/carrel-vm/carrel/input/typing"
	"github.com/carrel-vm/carrel/proto"
)

// The requests here may carry typed text, which their arguments must leave out.

// ActionRequest is an action as the pipeline has it. Of what a person types, it has neither the keys nor how many
// characters.
func (c *Caller) ActionRequest(s *Subject, a proto.Action) Request {
	r, who := s.Request(ops.Named(a.Type), nil), c.Who
	if a.Type == "launch" {
		r.Facts.Command = cmp.Or(strings.Join(a.Argv, " "), "xdg-open "+a.Open)
		r.Facts.Argv = a.Argv
	}
	text := cmp.Or((*string)(a.Value), a.Text)
	a.Text, a.Value = nil, nil
	if who.IsPerson() {
		a.Key, text = "", nil
	}
	r.Args = journal.ArgsOf(a)
	delete(r.Args, "type")
	if text == nil {
		return r
	}
	r.Args["text_length"] = utf8.RuneCountInString(*text)
	r.Text = *text
	// An agent's link may be in the hands of a person, who takes over to type a password.
	hasTakenOver := who.MayTakeOver() && s.session.Control().Person == who.Driver()
	r.Typed = *text != "" && a.Type != "clipboard_set" && !hasTakenOver
	return r
}

// ExecRequest has a command whole for the policy, and for the journal without typed text.
func (c *Caller) ExecRequest(s *Subject, e proto.Exec) Request {
	r := s.Request(ops.Exec, journal.Args{
		"cwd": e.Cwd, "user": e.User, "env_lengths": journal.Lengths(e.Env), "stdin_length": len(e.Stdin),
	})
	r.Facts = policy.CommandFacts(e.Command, e.Argv, e.Stdin)
	text := e.Stdin
	// These doors' clients type by running a command. Such a command is text, which the policy may have the journal keep.
	if (c.Door == DoorOSWorld || c.Door == DoorE2B) && typing.Types(r.Facts.Command) {
		text = r.Facts.Command + e.Stdin
		if e.Command != "" {
			e.Command = typing.HideLine(e.Command)
		} else {
			e.Argv = typing.HideArgv(e.Argv)
		}
	}
	if !c.Who.IsPerson() {
		r.Text = text
	}
	if e.Command != "" {
		r.Args["command"] = journal.Shorten(e.Command)
		return r
	}
	argv := make([]string, len(e.Argv))
	for i, arg := range e.Argv {
		argv[i] = journal.Shorten(arg)
	}
	r.Args["argv"] = argv
	return r
}

package mcp

import (
	"context"
	"fmt"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/carrel-vm/carrel/desktop"
	"github.com/carrel-vm/carrel/desktop/journal"
	"github.com/carrel-vm/carrel/internal/paging"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/tools"
)

// This file has the tools that lead out of a session: to the network, and to its user.

const (
	// previewSeconds is short, since the link passes through the model's vendor.
	previewSeconds = 3600
	// maxDenials is how many of the latest are summed up.
	maxDenials = 200
)

type previewInput struct {
	target
	Port int `json:"port"`
}

type askInput struct {
	target
	Reason string `json:"reason,omitempty" jsonschema:"What they should do. Without it, this only waits"`
	Cancel bool   `json:"cancel,omitempty" jsonschema:"Stop asking"`
}

func addOutsideTools(server *mcp.Server) {
	addVisiting(server, mcp.Tool{
		Name:        "preview_link",
		Annotations: &mcp.ToolAnnotations{DestructiveHint: new(false), OpenWorldHint: new(true)},
		Description: "Make a link, good for an hour, at which the user can open a web server that runs in a session.",
	}, previewLink)
	addOn(server, mcp.Tool{
		Name:        "network_denials",
		Annotations: reads,
		Description: "List what a session may reach, and what its network has refused lately. " +
			"Use it when a page or a download fails.",
	}, networkDenials)
	addVisiting(server, mcp.Tool{
		Name:        "ask_person",
		Annotations: adds,
		Description: "Ask a person to take over a desktop, as for a login or a CAPTCHA. It answers at once with what to " +
			"tell the user. Then call it with no reason, to wait up to 45 s for them to hand it back.",
	}, askPerson)
}

func previewLink(v visit, session *desktop.Handle, in previewInput) (content, error) {
	link, err := session.Preview(v.ctx, proto.CreatePreview{Port: in.Port, TTLSeconds: previewSeconds})
	return done(err, "%s", v.previews.URL(v.request, session.Info().ID, in.Port, link.Text))
}

func networkDenials(ctx context.Context, session *desktop.Handle, _ target) (content, error) {
	egress, err := session.Egress(ctx)
	if err != nil {
		return nil, err
	}
	page, err := session.Journal(ctx, session.Info().ID, journal.Query{
		Page:    paging.Page{Limit: maxDenials},
		Before:  "end",
		Ops:     []string{proto.OpEgress},
		Outcome: string(proto.Denied),
	})
	if err != nil {
		return nil, err
	}
	text := "It may reach nothing.\n"
	if len(egress.Allow) > 0 {
		text = section("allowed", each(egress.Allow, proto.EgressRule.Text))
	}
	if len(page.Entries) == 0 {
		return say("%sNothing has been denied.", text), nil
	}
	text += section("denied", each(tools.SumDenials(page.Entries), func(d tools.Denials) string {
		return fmt.Sprintf("%d times, %s %q: %s", d.Count, d.Kind, d.What, d.Reason)
	}))
	return say("%sThe user can allow a host with: carrel egress %s --allow HOST", text, session.Info().ID), nil
}

func askPerson(v visit, session *desktop.Handle, in askInput) (content, error) {
	id := session.Info().ID
	if in.Cancel {
		return done(session.WithdrawHelp(v.ctx), "No one is being asked now.")
	}
	if in.Reason != "" {
		// A link that gives control must not pass through the model, which could then answer for the person.
		return done(session.AskForHelp(v.ctx, proto.AskForHelp{Reason: in.Reason}),
			"Tell the user to run: carrel view %s\nIf they are signed in, %s/view/%[1]s opens it too. "+
				"There they press Take over, and Hand back when they have finished.", id, v.origin)
	}
	if err := session.AwaitAgentsTurn(v.ctx, waitMS); err != nil {
		return nil, err
	}
	switch control := session.Control(); {
	case control.Person != "":
		return say("A person has control. Call again to go on waiting."), nil
	case control.Help != nil:
		return say("No one has answered yet. Call again to go on waiting, or with cancel."), nil
	}
	return say("The session is yours. Take a screenshot before you go on."), nil
}

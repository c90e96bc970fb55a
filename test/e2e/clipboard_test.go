//go:build vm

package e2e

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/proto"
	carrel "github.com/carrel-vm/carrel/sdk/go"
)

func TestTheHandBackRestoresTheClipboard(t *testing.T) {
	t.Parallel()
	server := ownServer(t, "")
	b := create(t, server, proto.CreateSession{})
	clipboard := func(b *box) string { return *b.act(proto.Action{Type: "clipboard_get"}).Text }
	takeOver := func(actions ...proto.Action) (proto.Link, *carrel.Session) {
		link := b.link(proto.CreateLink{Access: proto.AccessManage})
		person := b.As(link)
		require.NoError(t, person.TakeOver(b.ctx))
		must(person.Act(b.ctx, append(actions, proto.Action{Type: "clipboard_set", Text: new("password")})...))(t)
		return link, person
	}

	_, person := takeOver()
	require.NoError(t, person.HandBack(b.ctx, false))
	require.Empty(t, clipboard(b), "it was empty before")

	// An editor owns both selections, and the person selects something else in it.
	b.act(proto.Action{Type: "launch", Argv: []string{"mousepad", "/tmp/note"}})
	b.act(carrel.Type("copied"), carrel.Key("ctrl+a"), carrel.Key("ctrl+c"), carrel.Type("selected"), carrel.Key("ctrl+a"))
	_, person = takeOver(carrel.Type("password"), carrel.Key("ctrl+a"), carrel.Key("ctrl+c"))
	during := must(person.Snapshot(b.ctx, ""))(t)
	require.NoError(t, person.HandBack(b.ctx, false))
	require.Equal(t, "copied", clipboard(b))
	window := b.windows()[0]
	middle := carrel.Click(window.X+window.Width/2, window.Y+window.Height/2)
	middle.Button = "middle"
	b.act(middle, carrel.Settle(), carrel.Key("ctrl+s"))
	b.awaitFile("/tmp/note", "password"+"selected") // What the person typed, and what the middle button has pasted.
	b.restore(during.ID)
	require.Equal(t, "copied", clipboard(b), "in a snapshot that was taken during the takeover")

	// This takeover ends by itself, with its link, while the session is paused and under another server.
	b.act(proto.Action{Type: "clipboard_set", Text: new("the agent's")})
	link, person := takeOver()
	require.NoError(t, person.Pause(b.ctx))
	require.NoError(t, server.Stop(syscall.SIGKILL))
	require.NoError(t, server.Start())
	require.NoError(t, b.Revoke(b.ctx, link.ID))
	eventually(t, true, func() bool { return b.info().Control == nil })
	require.NoError(t, b.Resume(b.ctx, proto.Wake{}))
	require.Equal(t, "the agent's", clipboard(b))
}

package action

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/proto"
)

func TestTheKeyboardIsInTheInnermostPageThatHoldsItsField(t *testing.T) {
	page := func(depth int, address string) proto.Node {
		return proto.Node{Role: "document web", Depth: depth, Value: address, States: []string{"focused"}}
	}
	field := func(depth int, more ...string) proto.Node {
		return proto.Node{Role: "entry", Depth: depth, States: append(more, "focused", "editable")}
	}
	for name, c := range map[string]struct {
		nodes []proto.Node
		want  string
	}{
		"a page's field":         {[]proto.Node{page(1, "a"), field(2)}, "a"},
		"a frame's":              {[]proto.Node{page(1, "a"), page(3, "b"), field(4)}, "b"},
		"the page's, after that": {[]proto.Node{page(1, "a"), page(3, "b"), {Depth: 2}, field(4)}, "a"},
		"the address bar":        {[]proto.Node{field(2), page(1, "a")}, ""},
		"the find bar":           {[]proto.Node{page(1, "a"), {Depth: 1}, field(2)}, ""},
		"no field":               {[]proto.Node{page(1, "a")}, ""},
		"one behind a dialog":    {[]proto.Node{page(1, "a"), field(2, proto.StateCovered)}, ""},
		"two that disagree":      {[]proto.Node{page(1, "a"), field(2), page(2, "b"), field(3)}, ""},
		"one in a nameless page": {[]proto.Node{page(1, ""), field(2), page(1, "a"), field(2)}, ""},
	} {
		require.Equal(t, c.want, pageOfKeyboard(c.nodes), name)
	}
}

func TestASecretWaitsUntilItIsKnownWhereTheKeyboardIs(t *testing.T) {
	unread, inPage, inNone := pageLook{doubt: "unread"}, pageLook{address: "a"}, pageLook{}
	await := func(left time.Duration, looks ...pageLook) (string, error) {
		return awaitPage(time.Now().Add(left), func() (next pageLook, _ error) {
			next, looks = looks[0], looks[1:]
			return next, nil
		})
	}
	address, err := await(time.Hour, unread, unread, inPage)
	require.NoError(t, err)
	require.Equal(t, "a", address)

	address, err = await(time.Hour, unread, inNone, inPage)
	require.NoError(t, err)
	require.Empty(t, address)

	_, err = await(-time.Second, unread, inPage)
	require.Equal(t, proto.Timeout, proto.CodeOf(err))
	require.ErrorContains(t, err, "unread")
}

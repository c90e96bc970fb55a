package osworld

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/proto"
)

func TestACommandBecomesTheWordsThatPythonWouldRun(t *testing.T) {
	for _, c := range []struct {
		words         []string
		isList, shell bool
		want          []string
	}{
		{[]string{`cp "a b" ~/c`}, false, false, []string{"cp", "a b", "/home/user/c"}},
		{[]string{"echo", "a b", "~/c", "d~/"}, true, false, []string{"echo", "a b", "/home/user/c", "d~/"}},
		{[]string{"ls ~/ | wc"}, false, true, []string{"/bin/sh", "-c", "ls ~/ | wc"}},
	} {
		argv, err := Argv(c.words, c.isList, c.shell)
		require.NoError(t, err)
		require.Equal(t, c.want, argv)
	}
	_, err := Argv([]string{`echo "a`}, false, false)
	require.ErrorContains(t, err, "quotes")
}

func TestAWindowIsFoundAsWmctrlFindsIt(t *testing.T) {
	windows := []proto.Window{{Title: "note.txt - Mousepad", Class: "Mousepad"}}
	for wanted, want := range map[Window]bool{
		{WindowName: "NOTE.txt"}:                                       true,
		{WindowName: "note.txt", Strict: true}:                         false,
		{WindowName: "note.txt", ByClass: true}:                        false,
		{WindowName: "mousepad.Mousepad", ByClass: true, Strict: true}: true,
	} {
		_, found := wanted.In(windows)
		require.Equal(t, want, found, wanted)
	}
}

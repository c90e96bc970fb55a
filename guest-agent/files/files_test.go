package files

import (
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/carrel-vm/carrel/proto"
)

// folderWith makes files that each hold their own name, and enters their folder.
func folderWith(t *testing.T, names ...string) {
	t.Chdir(t.TempDir())
	for _, name := range names {
		require.NoError(t, os.MkdirAll(filepath.Dir(name), 0o700))
		require.NoError(t, os.WriteFile(name, []byte(name), 0o600))
	}
}

func codeOf(err error) proto.Code { return proto.CodeOf(Explain(err)) }

func TestPagesListEveryNameOnceWhateverItHolds(t *testing.T) {
	names := []string{"\n", " a+b", "%41", "A", "é", "\xff"}
	folderWith(t, names...)
	var listed []string
	for after := ""; ; {
		page, err := List(".", after, 1)
		require.NoError(t, err)
		require.Len(t, page.Files, 1)
		listed = append(listed, page.Files[0].Name)
		if after = page.Next; after == "" {
			break
		}
	}
	require.Equal(t, names, listed)
}

func TestReadingWhatIsNoFileFailsAtOnce(t *testing.T) {
	folderWith(t)
	require.NoError(t, unix.Mkfifo("pipe", 0o600))
	require.ErrorContains(t, Read(io.Discard, "pipe"), "a pipe")
	require.ErrorContains(t, Read(io.Discard, "."), "a folder")
	require.Equal(t, proto.NotFound, codeOf(Read(io.Discard, "missing")))
}

func TestNothingIsReplacedOrEmptiedUnasked(t *testing.T) {
	folderWith(t, "a", "full/b")
	me := Owner{os.Getuid(), os.Getgid()}
	require.Equal(t, proto.Conflict, codeOf(me.Move("a", "full/b", false)))
	require.Equal(t, proto.Conflict, codeOf(Remove("full", false)))
	kept, err := os.ReadFile("full/b")
	require.NoError(t, err)
	require.Equal(t, "full/b", string(kept))

	require.NoError(t, me.Move("a", "full/b", true))
	require.NoFileExists(t, "a")
	require.NoError(t, Remove("full", true))
	require.NoDirExists(t, "full")
}

func TestAWriteFollowsLinksAsTheKernelWould(t *testing.T) {
	folderWith(t, "deep/down/file")
	for link, target := range map[string]string{"short": "deep/down", "deep/down/up": "../new", "loop": "loop"} {
		require.NoError(t, os.Symlink(target, link))
	}
	path, err := followLinks("short/up")
	require.NoError(t, err)
	require.Equal(t, "deep/new", path)

	_, err = followLinks("loop")
	require.ErrorIs(t, err, unix.ELOOP)
}

package images

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/test/container"
)

func followed(t *testing.T, library *Library, list ...Instruction) (Image, error) {
	image, done, err := library.Follow(Instructions{Name: "a", Base: "headless", List: list}, builtins()["headless"])
	t.Cleanup(done)
	return image, err
}

func TestInstructionsCarryTheirUserFolderAndVariablesForward(t *testing.T) {
	image, err := followed(t, &Library{Dir: t.TempDir()},
		Instruction{Type: "ENV", Args: []string{"PATH", "/opt:$PATH", "KEY", "private"}},
		Instruction{Type: "WORKDIR", Args: []string{"app"}},
		Instruction{Type: "USER", Args: []string{"root"}},
		Instruction{Type: "RUN", Args: []string{"make"}},
	)
	require.NoError(t, err)
	run := image.Steps[len(image.Steps)-1]
	require.Equal(t, []string{"root", "/home/user/app", "/opt:" + defaultPath}, []string{run.User.Name, run.User.Dir, run.Env["PATH"]})
	require.Equal(t, run.User, image.User)
	require.NotContains(t, image.Env, "KEY", "a build's variables are not its sessions'")
}

func TestOnlyAForcedInstructionMissesTheCache(t *testing.T) {
	keyOf := func(force bool) string {
		image, err := followed(t, &Library{Dir: t.TempDir()},
			Instruction{Type: "USER", Args: []string{"root"}, Force: force}, Instruction{Type: "RUN", Args: []string{"make"}})
		require.NoError(t, err)
		return Digest(image.Steps)
	}
	require.Equal(t, keyOf(false), keyOf(false))
	require.NotEqual(t, keyOf(true), keyOf(true))
}

func TestAnUploadIsItsTenantsAlone(t *testing.T) {
	library := &Library{Dir: t.TempDir()}
	require.NoError(t, library.For("a").PutUpload("../hash", bytes.NewReader(container.Tar(container.Files("f=1"))), folderLimits))
	copying := Instruction{Type: "COPY", Args: []string{"f", "/f"}, FilesHash: "../hash"}
	_, err := followed(t, library.For("a"), copying)
	require.NoError(t, err)
	_, err = followed(t, library.For("b"), copying)
	require.ErrorContains(t, err, "step 1, COPY \"f /f\": its files have not been uploaded")
}

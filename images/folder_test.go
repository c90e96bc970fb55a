package images

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/test/container"
)

var folderLimits = proto.Limits{ImageMB: 1}

// stepsOver resolves a recipe that is sent with some files.
func stepsOver(t *testing.T, recipe, files string) ([]Step, error) {
	library := &Library{Dir: t.TempDir()}
	sent := append(container.Files(files), container.File{Header: tar.Header{Name: "./r.yaml"}, Content: []byte("name: a\n" + recipe)})
	folder, err := library.ReceiveFolder(bytes.NewReader(container.Tar(sent)), folderLimits)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, folder.Close()) })
	text, err := folder.ReadRecipe("r.yaml")
	require.NoError(t, err)
	parsed, err := ParseRecipe([]byte(text), folderLimits)
	if err != nil {
		return nil, err
	}
	parsed.SetFolder(folder)
	image, err := library.Resolve(parsed)
	return image.Steps, err
}

func unpacked(t *testing.T, a *Archive) (paths []string) {
	var data bytes.Buffer
	require.NoError(t, a.Write(&data))
	for archive := tar.NewReader(&data); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return paths
		}
		require.NoError(t, err)
		paths = append(paths, a.To+"/"+header.Name)
	}
}

func TestACopyTakesWhatItNamesAndNoMore(t *testing.T) {
	for item, want := range map[string][]string{
		"{from: src, to: /app}":           {"/app/a", "/app/deep/b"},
		"{from: ./src/deep/, to: /app/}":  {"/app/b"},
		"{from: src/a, to: /etc/renamed}": {"/etc/renamed"},
		"{from: src/a, to: /etc/}":        {"/etc/a"},
		"{from: ., to: /all}":             {"/all/src", "/all/src/a", "/all/src/deep/b", "/all/src2"},
	} {
		steps, err := stepsOver(t, "copy: ["+item+"]", "./src/ src/a=1 src/deep/b=2 src2=3")
		require.NoError(t, err)
		require.Equal(t, want, unpacked(t, steps[0].Archive), item)
	}
}

func TestACopyIsCachedUntilItsOwnFilesChange(t *testing.T) {
	keyOf := func(more, files string) string {
		steps, err := stepsOver(t, "copy: [{from: src, to: /app}]\n"+more, files)
		require.NoError(t, err)
		return Digest(steps[0])
	}
	first := keyOf("", "src/a=1 other=1")
	require.Equal(t, first, keyOf("run: [ls]", "src/a=1 other=2"))
	for _, changed := range []string{"src/a=2", "src/b=1", "src/a->1", "src/a=1 src/empty/"} {
		require.NotEqual(t, first, keyOf("", changed), changed)
	}
}

func TestAWrongCopyIsRefusedWithItsLine(t *testing.T) {
	for item, want := range map[string]string{
		"{from: ../secret, to: /a}": "inside the recipe's folder",
		"{from: /etc, to: /a}":      "inside the recipe's folder",
		"{to: /a}":                  "inside the recipe's folder",
		"{from: src, to: app}":      "must be an absolute path",
		"{from: sr, to: /app}":      `there is no "sr" beside the recipe`,
	} {
		_, err := stepsOver(t, "copy:\n  - "+item, "src/a=1")
		require.ErrorContains(t, err, "line 3: ", item)
		require.ErrorContains(t, err, want, item)
	}
	_, err := (&Library{Dir: t.TempDir()}).ReceiveFolder(strings.NewReader(strings.Repeat("x", 1<<20+1)), folderLimits)
	require.Equal(t, proto.TooLarge, proto.CodeOf(err))
}

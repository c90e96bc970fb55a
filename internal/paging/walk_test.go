package paging

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/proto"
)

func TestAWalkVisitsEachFolderBeforeItsContentsAndPassesOneThatHasGone(t *testing.T) {
	folder := func(path string) proto.File { return proto.File{Path: path, Type: proto.TypeFolder} }
	pages := map[string]proto.FileList{
		"/":     {Files: []proto.File{folder("/a"), folder("/gone")}, Next: "more"},
		"/more": {Files: []proto.File{{Path: "/z"}}},
		"/a":    {Files: []proto.File{folder("/a/b")}},
		"/a/b":  {Files: []proto.File{{Path: "/a/b/deep"}}},
	}
	list := func(folder string, page Page) (proto.FileList, error) {
		found, exists := pages[folder+page.After]
		if !exists {
			return found, proto.Errorf(proto.NotFound, "no %s", folder)
		}
		return found, nil
	}
	var seen []string
	visit := func(file proto.File, level int) { seen = append(seen, fmt.Sprint(level, file.Path)) }
	require.NoError(t, WalkFiles(list, "/", 2, visit))
	require.Equal(t, []string{"1/a", "2/a/b", "1/gone", "1/z"}, seen)
	require.Equal(t, proto.NotFound, proto.CodeOf(WalkFiles(list, "/gone", 2, visit)))
}

func TestAWalkEndsThoughAGuestsListingDoesNot(t *testing.T) {
	endless := func(string, Page) (proto.FileList, error) { return proto.FileList{Next: "more"}, nil }
	require.Equal(t, proto.TooLarge, proto.CodeOf(WalkFiles(endless, "/", 1, func(proto.File, int) {})))
}

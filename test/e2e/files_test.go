//go:build vm

package e2e

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/proto"
)

func TestCoreFilesGoInAndOutWhole(t *testing.T) {
	t.Parallel()
	b := headless(t)
	b.run("any name", func(t *testing.T, b *box) {
		names := []string{"-rf", "a b&c=d?#%+;", "line\nbreak", "$(reboot)", "東京🙂", "\xff\xfe", strings.Repeat("n", 255)}
		for _, name := range names {
			b.write("new/folder/"+name, name)
			require.Equal(t, name, b.read("/home/user/new/folder/"+name))
		}
		var listed []string
		for _, file := range must(b.List(b.ctx, "~/new/folder"))(t) {
			listed = append(listed, file.Name)
			if file.PathBytes != nil {
				listed[len(listed)-1] = filepath.Base(string(file.PathBytes))
			}
		}
		require.ElementsMatch(t, names, listed)
		require.Equal(t, "7 user", b.sh("echo $(find new -type f -printf x | wc -c) $(find new -printf '%%u\\n' | sort -u)"))
	})
	b.run("a folder's files, links and folders are the user's", func(t *testing.T, b *box) {
		dir := t.TempDir()
		for i := range 200 {
			folder := filepath.Join(dir, fmt.Sprint(i%3), "inner")
			require.NoError(t, os.MkdirAll(folder, 0o755))
			require.NoError(t, os.WriteFile(filepath.Join(folder, fmt.Sprint(i)), nil, 0o644))
		}
		require.NoError(t, os.Symlink("0", filepath.Join(dir, "link")))
		// The user can neither enter this place nor has its group.
		b.sh("sudo install -d -m 2700 -g daemon /srv/closed /srv/closed/owned")
		require.NoError(t, b.Upload(b.ctx, dir, "/srv/closed/owned"))
		const owners = "echo $(sudo find /srv/closed/owned -mindepth 1 -printf '%%u:%%g\\n' | sort | uniq -c)"
		require.Equal(t, "207 user:user", b.sh(owners))
		require.Equal(t, "0", b.sh("grep -h '^[UG]id:' /proc/1/task/*/status | cut -f5 | sort -u"), "the agent is root again")
	})
	b.run("a large file streams", func(t *testing.T, b *box) {
		data := func() io.Reader { return io.LimitReader(rand.NewChaCha8([32]byte{1}), 40<<20) }
		sum := func(r io.Reader) string {
			hash := sha256.New()
			must(io.Copy(hash, r))(t)
			return fmt.Sprintf("%x", hash.Sum(nil))
		}
		require.NoError(t, b.Write(b.ctx, "large", data()))
		require.Equal(t, sum(data())+"  large", b.sh("sha256sum large"))
		back := must(b.Open(b.ctx, "large"))(t)
		defer back.Close()
		require.Equal(t, sum(data()), sum(back))
	})
	b.run("an upload that breaks off changes nothing", func(t *testing.T, b *box) {
		b.sh("mkdir broken; echo old >broken/script; chmod 750 broken/script")
		cutShort := io.MultiReader(bytes.NewReader(make([]byte, 3<<20)), iotest.ErrReader(errors.New("cut")))
		require.Error(t, b.Write(b.ctx, "broken/script", cutShort))
		eventually(t, "0", func() string { return b.sh("sudo ls -l /proc/1/fd | grep -c broken || true") })
		require.Equal(t, "script\nold", b.sh("ls -A broken; cat broken/script"))
		b.write("broken/script", "")
		require.Equal(t, "750 0", b.sh("stat -c '%%a %%s' broken/script"), "a replaced file keeps its mode")
	})
	b.run("folders", func(t *testing.T, b *box) {
		local, back := t.TempDir(), filepath.Join(t.TempDir(), "back")
		require.NoError(t, errors.Join(
			os.MkdirAll(local+"/sub/empty", 0o755),
			os.WriteFile(local+"/sub/run", []byte("echo ran"), 0o755),
			os.Symlink("sub/run", local+"/link"),
		))
		require.NoError(t, b.Upload(b.ctx, local, "project"))
		require.Equal(t, "ran", b.sh("project/link; touch project/sub/empty/made"))
		require.NoError(t, b.Download(b.ctx, "project", back))
		require.Equal(t, "sub/run", must(os.Readlink(back+"/link"))(t))
		require.FileExists(t, back+"/sub/empty/made")
		refused(t, b.Remove(b.ctx, "project", false), proto.Conflict, "recursive")
		require.NoError(t, b.Remove(b.ctx, "project", true))
		b.sh("test ! -e project; mkdir many; cd many; touch $(seq 1234)")
		require.Len(t, must(b.List(b.ctx, "many"))(t), 1234)
	})
	b.run("move and stat", func(t *testing.T, b *box) {
		b.sh("echo a >a; echo b >b")
		refused(t, b.Move(b.ctx, proto.MoveFile{From: "a", To: "b"}), proto.Conflict, "overwrite")
		require.NoError(t, b.Move(b.ctx, proto.MoveFile{From: "a", To: "deep/er/a"}))
		require.NoError(t, b.Move(b.ctx, proto.MoveFile{From: "/usr/share/doc", To: "/usr/share/papers"}))
		require.Equal(t, "a", b.sh("test -d /usr/share/papers/bash && cat deep/er/a"))
		file := must(b.Stat(b.ctx, "b"))(t)
		require.Equal(t, []any{"/home/user/b", "file", int64(2), "0644"}, []any{file.Path, file.Type, file.Size, file.Mode})
	})
	b.run("what is not a file is refused", func(t *testing.T, b *box) {
		b.sh("mkfifo pipe")
		refused(t, errOf(b.ReadFile(b.ctx, "pipe")), proto.Invalid, "pipe")
		refused(t, errOf(b.ReadFile(b.ctx, "/dev/zero")), proto.Invalid, "device")
		refused(t, errOf(b.ReadFile(b.ctx, "/tmp")), proto.Invalid, "folder")
		refused(t, errOf(b.ReadFile(b.ctx, "missing")), proto.NotFound, "/home/user/missing")
		refused(t, b.WriteFile(b.ctx, "/tmp", nil), proto.Conflict, "not a file")
		sparse := filepath.Join(t.TempDir(), "huge")
		require.NoError(t, errors.Join(os.WriteFile(sparse, nil, 0o644), os.Truncate(sparse, 11<<30)))
		refused(t, b.Upload(b.ctx, sparse, "huge"), proto.TooLarge, "10240 MiB")
	})
	b.run("watch", func(t *testing.T, b *box) {
		require.NoError(t, b.Mkdir(b.ctx, "watched"))
		events := must(b.Watch(b.ctx, "watched", true))(t)
		defer events.Close()
		await := func(kind, path string) {
			for want := (proto.FileEvent{Type: kind, Path: "/home/user/watched/" + path}); must(events.Next())(t) != want; {
				continue
			}
		}
		b.sh("mkdir -p watched/a/b; echo x >watched/a/b/c")
		await("create", "a/b/c")
		b.write("watched/put", "x")
		await("create", "put")
		await("write", "put")
		b.sh("rm watched/a/b/c")
		await("remove", "a/b/c")
	})
}

//go:build full

package fleet

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/minio/minio-go/v7"
	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/fleet/objstore"
	"github.com/carrel-vm/carrel/proto"
	carrel "github.com/carrel-vm/carrel/sdk/go"
	"github.com/carrel-vm/carrel/test/rig/cluster"
)

func openBucket(t *testing.T) *objstore.Bucket {
	for _, variable := range parts.Credentials {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv(name, value)
	}
	settings := settingsOf(t, "node").Fleet.Bucket
	settings.Prefix = t.Name()
	return must(objstore.Open(settings, t.TempDir()))(t)
}

func fileOf(t *testing.T, content []byte) string {
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, content, 0o600))
	return path
}

func TestABlobIsStoredOnceAndStaysWhileAParcelListsIt(t *testing.T) {
	ctx, writer, reader := t.Context(), openBucket(t), openBucket(t)
	base := make([]byte, 40<<20)
	_, _ = rand.Read(base[:20<<20])
	ones := map[string]string{"base": fileOf(t, base), "own": fileOf(t, []byte("one's"))}
	require.NoError(t, writer.Store(ctx, "one", ones, nil))
	twos := map[string]string{"same": fileOf(t, base), "empty": fileOf(t, nil)}
	require.NoError(t, writer.Store(ctx, "two", twos, []byte("a note")))
	require.InDelta(t, 20<<20, storedBytes(t, t.Name()+"/blobs/"), 1<<20)

	require.NoError(t, writer.Discard(ctx, "one"))
	require.NoError(t, writer.Sweep(ctx))
	require.Len(t, must(writer.List(ctx, "blobs/", ""))(t), 2)
	parcel, into := must(reader.Open(ctx, "two"))(t), t.TempDir()
	require.NoError(t, reader.FetchAll(ctx, parcel, func(file string) string { return filepath.Join(into, file) }))
	require.True(t, string(base) == string(must(os.ReadFile(filepath.Join(into, "same")))(t)))
	require.Equal(t, "a note", string(parcel.Metadata))

	require.NoError(t, writer.Put(ctx, "blobs/"+parcel.Files["same"], []byte("damage")))
	refused(t, openBucket(t).Fetch(ctx, parcel.Files["same"], filepath.Join(into, "again")),
		proto.Damaged, "does not match its name")
	require.NoFileExists(t, filepath.Join(into, "again"))
	refused(t, reader.Fetch(ctx, strings.Repeat("0", 64), filepath.Join(into, "none")),
		proto.Damaged, "the bucket has no blobs/")
}

func TestASweepTakesNothingFromAParcelThatIsBeingWritten(t *testing.T) {
	ctx, writer, sweeper, path := t.Context(), openBucket(t), openBucket(t), fileOf(t, []byte("shared"))
	for round := range 40 {
		var sweep sync.WaitGroup
		var swept error
		sweep.Go(func() { swept = sweeper.Sweep(ctx) })
		name := fmt.Sprint(round)
		stored := writer.Store(ctx, name, map[string]string{"file": path}, nil)
		sweep.Wait()
		require.Equal(t, []error{nil, nil}, []error{stored, swept})
		must(writer.Get(ctx, "blobs/"+must(writer.Open(ctx, name))(t).Files["file"]))(t)
		require.NoError(t, writer.Discard(ctx, name))
	}
}

// sweepOften restarts node a, which is the one that sweeps, with more settings until the test ends.
func sweepOften(t *testing.T, more string) {
	path := filepath.Join(a.Dir, "config.yaml")
	usual := must(os.ReadFile(path))(t)
	t.Cleanup(func() { require.NoError(t, os.WriteFile(path, usual, 0o644)); kill(t, a, syscall.SIGTERM)() })
	sweeping := bytes.Replace(usual, []byte("fleet:\n"), []byte("fleet:\n    sweep_seconds: 1\n"), 1)
	require.NoError(t, os.WriteFile(path, append(sweeping, more...), 0o644))
	kill(t, a, syscall.SIGTERM)()
}

func TestASweepRemovesWhatNothingNamesAndNothingElse(t *testing.T) {
	begin(t)
	ctx, s, gone := t.Context(), create(t, a, proto.CreateSession{}), create(t, a, proto.CreateSession{})
	sh(t, s, "mkdir out; echo kept >out/file")
	remember(t, s, "kept")
	must(s.WriteVolume(ctx, proto.WriteVolume{Name: "kept", Path: "out"}))(t)
	must(s.SaveImage(ctx, proto.SaveImage{Name: "kept"}, func(string) {}))(t)
	saved := must(s.Snapshot(ctx, ""))(t)
	require.NoError(t, s.Pause(ctx))
	parcels := func() (names []string) {
		allParcels := minio.ListObjectsOptions{Prefix: "parcels/", Recursive: true}
		for object := range parts.S3.ListObjectsIter(ctx, cluster.BucketName, allParcels) {
			names = append(names, object.Key)
		}
		return names
	}
	sh(t, gone, "head -c 30M /dev/urandom >/dev/shm/random")
	require.NoError(t, gone.Pause(ctx))
	must(parts.Kubectl("delete", "session", gone.ID))(t)
	before := storedBytes(t, "blobs/")

	sweepOften(t, "")
	// All the rest is older, and so has been judged by then.
	eventually(t, false, func() bool { return strings.Contains(strings.Join(parcels(), " "), gone.ID) })
	eventually(t, true, func() bool { return storedBytes(t, "blobs/") < before-30<<20 })

	must(left.Drain(ctx, "a"))(t)
	require.NoError(t, s.Resume(ctx, proto.Wake{}))
	require.Equal(t, "running on b", where(t, s)())
	for _, s := range []*carrel.Session{s, must(left.ForkSnapshot(ctx, saved.ID, proto.Fork{}))(t)[0]} {
		require.Equal(t, "kept", recalled(t, s))
	}
	fromKept := proto.CreateSession{Image: "kept", Volumes: []proto.Mount{{Name: "kept"}}}
	require.Equal(t, "kept\nkept", sh(t, create(t, b, fromKept), "cat disk kept/file"))
	must(io.Copy(io.Discard, must(on(b).ExportImage(ctx, "kept"))(t)))(t)
	require.NoError(t, errors.Join(left.RemoveImage(ctx, "kept"), left.DeleteVolume(ctx, "kept", 0)))
}

func TestABucketWithVersioningKeepsNothingOfWhatIsDeleted(t *testing.T) {
	ctx := t.Context()
	openBucket(t)
	settings := settingsOf(t, "node").Fleet.Bucket
	settings.Name = "versioned"
	require.NoError(t, parts.S3.MakeBucket(ctx, settings.Name, minio.MakeBucketOptions{}))
	writer, eraser := must(objstore.Open(settings, t.TempDir()))(t), must(objstore.Open(settings, t.TempDir()))(t)
	require.NoError(t, writer.Put(ctx, "key", []byte("from before versioning")))
	require.NoError(t, parts.S3.EnableVersioning(ctx, settings.Name))
	for _, name := range []string{"key", "key", "key-kept"} {
		require.NoError(t, writer.Put(ctx, name, []byte("secret")))
	}
	require.NoError(t, eraser.Delete(ctx, "key"))
	require.NoError(t, eraser.Delete(ctx, "never-written"))
	require.NoError(t, eraser.Check(ctx))
	var left []string
	for version := range parts.S3.ListObjectsIter(ctx, settings.Name, minio.ListObjectsOptions{Recursive: true, WithVersions: true}) {
		require.NoError(t, version.Err)
		left = append(left, version.Key)
	}
	require.Equal(t, []string{"key-kept"}, left)
}

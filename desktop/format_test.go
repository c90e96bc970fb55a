package desktop

import (
	"bytes"
	"encoding/json"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/capture/webm"
	"github.com/carrel-vm/carrel/desktop/config"
	"github.com/carrel-vm/carrel/desktop/journal"
	"github.com/carrel-vm/carrel/desktop/storage/recording"
	"github.com/carrel-vm/carrel/desktop/vm"
	"github.com/carrel-vm/carrel/desktop/vm/qemu"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/audit"
)

func open(t *testing.T, home string) *Service { return openWith(t, config.Default(home)) }

// A test must not change a service's fields afterwards: its background work has begun, and reads them.
func openWith(t *testing.T, settings config.Config) *Service {
	settings.GuestAgent = os.DevNull // Nothing is booted.
	driver := &qemu.Driver{Options: qemu.Options{Host: vm.Host{Accel: proto.AccelEmulation}}}
	svc, err := Open(t.Context(), Options{Config: settings, Driver: driver, Log: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, svc.Close()) })
	return svc
}

// Commit 95d1adc wrote the folder, and it must never be written again. A real guest is too large to keep, so its layers
// hold a few pages that say what they are.
func TestAReleasedStateFolderOpensWhole(t *testing.T) {
	home := t.TempDir()
	require.NoError(t, os.CopyFS(home, os.DirFS("testdata/released")))
	video := append(webm.Head{Start: time.Unix(1e9, 0)}.Bytes(), webm.Cluster(0, true, []byte("a frame"))...)
	svc := open(t, home)
	admin := adminOf(t, svc)

	require.NoError(t, admin.Recording(t.Context(), "0123456789abcdef", func(r recording.Recording) error {
		got, err := io.ReadAll(io.NewSectionReader(r, 0, r.End))
		require.Equal(t, video, got)
		return err
	}))
	texts, err := svc.core.Stores.Recordings.Texts("0123456789abcdef")
	require.NoError(t, err)
	require.Equal(t, map[int64]string{1: "typed"}, texts)
	var export bytes.Buffer
	encode := func(line proto.AuditLine) error { return json.NewEncoder(&export).Encode(line) }
	require.NoError(t, admin.AuditExport(t.Context(), encode))
	_, err = audit.Verify(&export, audit.Trust{})
	require.NoError(t, err)

	session, err := admin.Session(t.Context(), "kept")
	require.NoError(t, err)
	require.Equal(t, proto.Session{
		ID:        "00112233aabbccdd",
		Name:      "kept",
		Tenant:    "default",
		State:     proto.Paused,
		Image:     "mine",
		Accel:     "tcg",
		Width:     800,
		Height:    600,
		CPUs:      1,
		MemoryMB:  2,
		DiskMB:    512,
		Labels:    map[string]string{"a": "b"},
		Lifetime:  proto.Lifetime{IdleSeconds: 30},
		Snapshot:  "sn01",
		CreatedAt: time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC),
	}, session.Info())
	require.Equal(t, map[string]string{"KEY": "value"}, session.session.Record().Env)
	journal, err := admin.Journal(t.Context(), "kept", journal.Query{})
	require.NoError(t, err)
	first := journal.Entries[0]
	require.Equal(t, []any{"type", "ok", 5.0}, []any{first.Op, first.Outcome, first.Args["text_length"]})
	image, err := svc.core.Library.Get("mine")
	require.NoError(t, err)
	require.Equal(t, []any{[]string{"jq"}, "hello"}, []any{image.Root.Packages, image.Files[0].Content})

	snapshot, err := admin.GetSnapshot(t.Context(), "first")
	require.NoError(t, err)
	for id, want := range map[string]map[uint32]string{
		snapshot.ID:                    {1: "plain", 300: "plain"},
		session.session.Record().Pause: {1: "plain", 2: "zstd!", 300: "zstd!"},
	} {
		m, hold, err := svc.core.Stores.Catalogue.Open(id)
		require.NoError(t, err)
		require.NoError(t, svc.core.Stores.Layers.Verify(m.Layers()))
		provided := svc.core.Driver.Hardware(m.Hardware.Shape).Devices
		require.Subset(t, provided, m.Hardware.Devices, "the driver still provides its devices")
		require.Len(t, m.Hardware.Devices, 7)
		got := map[uint32]string{}
		memoryMB := m.Hardware.MemoryMB
		require.NoError(t, svc.core.Stores.Layers.ReadMemory(m.Memory, memoryMB, func(pages []uint32, data []byte) error {
			for i, page := range pages {
				got[page] = string(data[i*vm.PageSize:][:5])
			}
			return nil
		}))
		require.Equal(t, want, got)
		hold.Release()
	}

	receipt, err := admin.Purge(t.Context(), proto.Purge{Labels: []string{"a=b"}})
	require.NoError(t, err)
	require.Equal(t, []any{proto.PurgeComplete, []string{"sn01"}}, []any{receipt.Status, receipt.Snapshots})
	layers, _ := os.ReadDir(filepath.Join(home, "layers"))
	require.Empty(t, layers)
	database, _ := os.ReadFile(filepath.Join(home, "carrel.db"))
	require.NotRegexp(t, `"KEY"|text_length`, string(database), "nothing is stored plain")
}

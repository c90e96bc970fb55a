package desktop

import (
	"log/slog"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/desktop/config"
	"github.com/carrel-vm/carrel/desktop/vm"
	"github.com/carrel-vm/carrel/desktop/vm/qemu"
	"github.com/carrel-vm/carrel/proto"
)

func open(t *testing.T, home string) *Service {
	settings := config.Default(home)
	settings.GuestAgent = os.DevNull // Nothing is booted.
	driver := &qemu.Driver{Options: qemu.Options{Host: vm.Host{Accel: proto.AccelEmulation}}}
	svc, err := Open(t.Context(), Options{Config: settings, Driver: driver, Log: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, svc.Close()) })
	return svc
}

// The folder was written by the code of its time, and must never be written again. A real guest is too
// large to keep, so its layers hold a few pages that say what they are.
func TestAStateFolderOfFormat1OpensWhole(t *testing.T) {
	home := t.TempDir()
	require.NoError(t, os.CopyFS(home, os.DirFS("testdata/format1")))
	svc := open(t, home)
	admin := svc.itself()

	session, err := admin.Session("kept")
	require.NoError(t, err)
	require.Equal(t, proto.Session{
		ID: "00112233aabbccdd", Name: "kept", State: proto.Paused, Image: "mine", Accel: "tcg", Width: 800, Height: 600, CPUs: 1, MemoryMB: 2, DiskMB: 512,
		Labels: map[string]string{"a": "b"}, Lifetime: proto.Lifetime{IdleSeconds: 30}, Snapshot: "sn01", CreatedAt: time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC),
	}, session.Info())
	require.Equal(t, map[string]string{"KEY": "value"}, session.session.record().Env)
	journal, err := admin.Journal(t.Context(), "kept", JournalQuery{})
	require.NoError(t, err)
	require.Equal(t, []any{"type", "ok", 5.0}, []any{journal.Entries[0].Op, journal.Entries[0].Outcome, journal.Entries[0].Args["text_length"]})
	image, err := svc.library.Get("mine")
	require.NoError(t, err)
	require.Equal(t, []any{[]string{"jq"}, "hello"}, []any{image.Root.Packages, image.Files[0].Content})

	snapshot, err := admin.GetSnapshot("first")
	require.NoError(t, err)
	for id, want := range map[string]map[uint32]string{
		snapshot.ID:                    {1: "plain", 300: "plain"},
		session.session.record().Pause: {1: "plain", 2: "zstd!", 300: "zstd!"},
	} {
		m, hold, err := svc.catalogue.Open(id)
		require.NoError(t, err)
		require.NoError(t, svc.layers.Verify(m.Layers()))
		require.Subset(t, svc.Driver.Hardware(m.Hardware.Shape).Devices, m.Hardware.Devices, "the driver still provides its devices")
		require.Len(t, m.Hardware.Devices, 7)
		got := map[uint32]string{}
		require.NoError(t, svc.layers.ReadMemory(m.Memory, m.Hardware.MemoryMB, func(pages []uint32, data []byte) error {
			for i, page := range pages {
				got[page] = string(data[i*vm.PageSize:][:5])
			}
			return nil
		}))
		require.Equal(t, want, got)
		hold.Release()
	}
}

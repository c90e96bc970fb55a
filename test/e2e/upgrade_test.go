//go:build vm

package e2e

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/proto"
	carrel "github.com/carrel-vm/carrel/sdk/go"
	"github.com/carrel-vm/carrel/test/rig"
	"github.com/carrel-vm/carrel/test/rig/mock"
	"github.com/carrel-vm/carrel/test/rig/probed"
)

// upgradable is a server that starts as the last release.
type upgradable struct {
	*rig.Server
	// site is a.test, over TLS.
	site    *mock.Host
	release rig.Release
}

func startRelease(t *testing.T) upgradable {
	release, authority := must(rig.Released(t.Context()))(t), mock.NewAuthority(t)
	site := mock.NewHost(t, authority.Valid())
	server := prepareServerWithOnly(t, fmt.Sprintf("image_dir: %q\nguest_agent: %q\n"+
		"egress: {ca_file: %q, hosts: {'a.test:443': %q}}\n",
		release.ImageDir, release.GuestAgent, authority.File, site.Address))
	server.Binary = release.Binary
	require.NoError(t, server.Start())
	return upgradable{server, site, release}
}

// upgrade stops the release, and starts today's programs on its state folder and its settings.
func (u upgradable) upgrade(t *testing.T) {
	require.NoError(t, u.Stop(syscall.SIGTERM))
	path := filepath.Join(u.Dir, "config.yaml")
	today := strings.NewReplacer(u.release.ImageDir, rig.ImageDir(), u.release.GuestAgent, rig.Path("bin", "carrel-guest"))
	require.NoError(t, os.WriteFile(path, []byte(today.Replace(string(must(os.ReadFile(path))(t)))), 0o600))
	u.Binary = rig.Path("bin", "carrel")
	require.NoError(t, u.Start())
}

// recordedColours is those of the given colours that a session's recording shows so far, in its order.
func (b *box) recordedColours(drawn ...string) []string {
	video, path := must(b.Recording(b.ctx))(b.t), filepath.Join(b.t.TempDir(), "recording.webm")
	defer video.Close()
	require.NoError(b.t, os.WriteFile(path, must(io.ReadAll(video))(b.t), 0o600))
	return played(b.t, path, drawn)
}

// recordColours draws the last of the colours, and waits for the recording to show them all.
func (b *box) recordColours(probe *rig.Probe, colours ...string) {
	eventually(b.t, true, func() bool {
		must(probe.Do(b.ctx, "fill "+colours[len(colours)-1]))(b.t)
		return slices.Equal(colours, b.recordedColours(colours...))
	})
}

func TestTodaysServerUsesAllThatTheLastReleaseStored(t *testing.T) {
	t.Parallel()
	const (
		red, green   = "c02020", "20c020"
		secret       = "made-up-value-0123456789"
		tenantPolicy = "rules:\n  - {deny: files, paths: &guarded [~/guarded], actors: 'agent:worker'}\n" +
			"  - {deny: volumes, paths: *guarded}\n"
	)
	server, dir := startRelease(t), t.TempDir()

	// The release writes the state folder.
	must(server.SetSecret(t.Context(), "key", proto.SetSecret{
		Value:     secret,
		SecretUse: proto.SecretUse{Hosts: []string{"a.test"}},
	}))(t)
	require.NoError(t, server.TenantPolicy().Set(t.Context(), tenantPolicy))
	worker := tokenFor(t, server.Client, proto.CreateToken{Name: "worker"})
	revoked := must(server.CreateToken(t.Context(), proto.CreateToken{Name: "revoked"}))(t)
	require.NoError(t, server.RevokeToken(t.Context(), revoked.ID))
	b := create(t, server.Server, proto.CreateSession{
		Name:   "kept",
		Record: true,
		Env:    map[string]string{"GIVEN": "at create"},
		Access: proto.Access{
			Egress:  new(proto.Allow("a.test")),
			Secrets: []proto.SecretGrant{{Name: "key", Env: "KEY"}},
			Policy:  `rules: [{deny: commands, commands: ["git push*"]}]`,
		},
	})
	b.sh("mkdir work; echo handed over >work/notes; echo at the snapshot >file; touch guarded")
	must(b.WriteVolume(b.ctx, proto.WriteVolume{Name: "work", Path: "work"}))(t)
	probe := b.probe()
	b.recordColours(probe, red)
	saved := b.snapshot("saved")
	b.act(carrel.Type("before"))
	once := proto.Exec{Command: "echo at the pause >file; echo ran >>runs; cat /proc/sys/kernel/random/uuid"}
	firstAnswer := must(b.Exec(carrel.WithKey(b.ctx, "once"), once))(t)
	link := b.link(proto.CreateLink{})
	require.NoError(t, b.Pause(b.ctx))
	journal := must(b.Journal(b.ctx))(t)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "heads"), must(server.AuditHeads(b.ctx))(t), 0o600))

	server.upgrade(t)

	b.run("the journal is whole, and its chain goes on", func(t *testing.T, b *box) {
		require.Equal(t, journal, must(b.Journal(b.ctx))(t)[:len(journal)])
		require.Contains(t, shell(t, server.Server, dir, "carrel audit verify --heads heads"), "records verify")
	})
	require.Equal(t, proto.Paused, must(server.Session("kept").Info(b.ctx))(t).State)
	require.NoError(t, b.Resume(b.ctx, proto.Wake{}))
	b.run("the desktop has its screen, its programs and its files, and is still recorded", func(t *testing.T, b *box) {
		require.Equal(t, red, colourAt(b.picture(proto.Shot{}), 640, 400))
		require.Equal(t, "at the pause, at create", b.sh(`echo "$(cat file), $GIVEN"`))
		probe := must(probe.In(b.ctx, b.Session))(t)
		defer probe.Close()
		require.Contains(t, probed.Text(b.seen(probe, carrel.Type("after"))), "after")
		b.recordColours(probe, red, green)
		shell(t, server.Server, dir, "carrel export kept -o export")
		trajectory := must(os.ReadFile(filepath.Join(dir, "export", "trajectory.jsonl")))(t)
		require.Regexp(t, `(?s)"before".*"after"`, string(trajectory))
	})
	b.run("a repeated request gets the release's answer", func(t *testing.T, b *box) {
		require.Equal(t, firstAnswer, must(b.Exec(carrel.WithKey(b.ctx, "once"), once))(t))
		require.Equal(t, "ran\n", b.read("runs"))
	})
	b.run("the secret reaches its host", func(t *testing.T, b *box) {
		require.Equal(t, "hello from a.test", b.curl(`https://a.test -H "Authorization: $KEY"`))
		require.Equal(t, secret, server.site.Take()[0].Header.Get("Authorization"))
	})
	b.run("the volume attaches", func(t *testing.T, b *box) {
		must(b.AttachVolume(b.ctx, proto.Mount{Name: "work", Path: "attached"}))(t)
		require.Equal(t, "handed over\n", b.read("attached/notes"))
	})
	b.run("tokens and links work, under the stored policies", func(t *testing.T, b *box) {
		require.Equal(t, tenantPolicy, must(server.TenantPolicy().Get(b.ctx))(t))
		must(worker.Session(b.ID).ReadFile(b.ctx, "file"))(t)
		refused(t, errOf(worker.Session(b.ID).ReadFile(b.ctx, "guarded")), proto.Denied, "line 2 of the tenant's policy")
		refused(t, errOf(server.WithToken(revoked.Token).Sessions(b.ctx)), proto.Unauthorized, "token")
		itself := server.WithToken(b.Token).Session(b.ID)
		must(itself.ReadFile(b.ctx, "file"))(t)
		refused(t, errOf(itself.Exec(b.ctx, proto.Exec{Command: "git push"})), proto.Denied, "the session's policy")
		require.NoError(t, b.As(link).TakeOver(b.ctx))
		require.NoError(t, b.As(link).HandBack(b.ctx, false))
	})
	t.Run("the snapshot starts a session", func(t *testing.T) {
		copied := create(t, server.Server, proto.CreateSession{Snapshot: "saved"})
		require.Equal(t, "at the snapshot\n", copied.read("file"))
		require.Equal(t, red, colourAt(copied.picture(proto.Shot{}), 640, 400))
	})
	b.run("the session restores, and keeps a write through a reboot", func(t *testing.T, b *box) {
		b.restore(saved.ID)
		b.write("written", "after the upgrade")
		shell(t, server.Server, dir, "carrel reboot kept")
		require.Equal(t, "at the snapshot\nafter the upgrade", b.sh("cat file written"))
	})
}

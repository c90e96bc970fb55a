package main

import (
	"fmt"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/test/container"
	"github.com/carrel-vm/carrel/test/rig"
	"github.com/carrel-vm/carrel/test/rig/mock"
)

func runCLI(server *rig.Server, args ...string) string {
	output, err := server.Command(ctx, args...).CombinedOutput()
	if err != nil {
		panic(fmt.Sprintf("%v: %v: %s", args, err, output))
	}
	return string(output)
}

// benchOneShot lets the pool fill again between samples.
func benchOneShot() {
	server, stop := serve("pool: {headless: 2}")
	defer stop()
	command := proto.Exec{Argv: []string{"python3", "-c", "pass"}}
	running := must(server.Create(ctx, proto.CreateSession{Image: "headless"}))
	must(running.Exec(ctx, command))
	var once, again samples
	for range 9 {
		time.Sleep(5 * time.Second)
		again.time(func() { must(running.Exec(ctx, command)) })
		once.time(func() { must(server.ExecOnce(ctx, proto.OneShot{Exec: command})) })
	}
	compare("A one-shot `python3 -c pass` from the pool", once, "in a running session", again, 1/1.5)
}

// benchCopy copies files of 1 KiB, 100 to a folder.
func benchCopy() {
	server, stop := serve("")
	defer stop()
	dir := must(os.MkdirTemp("/var/tmp", "carrel-bench-"))
	defer os.RemoveAll(dir)
	for _, count := range []int{5_000, 100_000} {
		for i := range count {
			path := filepath.Join(dir, "files", fmt.Sprint(i/100), fmt.Sprint(i))
			check(os.MkdirAll(filepath.Dir(path), 0o755))
			check(os.WriteFile(path, make([]byte, 1024), 0o644))
		}
		onHost(`tar -cf "$1/files.tar" -C "$1" files`, dir)
		var ours, theirs samples
		// Each side has a new session, whose memory and disk are not yet full of the other's files.
		for range max(1, 15_000/count) {
			s := must(server.Create(ctx, proto.CreateSession{Image: "headless"}))
			check(s.Upload(ctx, filepath.Join(dir, "files.tar"), "files.tar"))
			sh(s, "sync")
			theirs.time(func() { sh(s, "tar -xf files.tar") })
			check(s.Delete(ctx))
			s = must(server.Create(ctx, proto.CreateSession{Image: "headless"}))
			sh(s, "sync")
			ours.time(func() { runCLI(server, "cp", filepath.Join(dir, "files"), s.ID+":copied") })
			check(s.Delete(ctx))
		}
		compare(fmt.Sprintf("`carrel cp` of %d small files", count), ours, "`tar -x` in the guest", theirs, 1/1.3)
	}
}

// benchDockerfile installs packages on Debian's smallest system, which a registry on loopback has.
func benchDockerfile() {
	mirror := must(rig.Mirror())
	server, stop := serve(fmt.Sprintf("egress: {hosts: {%q: %[1]q}}", mirror.Hostname()))
	defer stop()
	store := httptest.NewServer(mock.Registry())
	defer store.Close()
	base := store.Listener.Addr().String() + "/debian:13"
	layer := must(tarball.LayerFromFile(must(rig.SmallestDebian())))
	check(remote.Write(must(name.ParseReference(base)), container.Of(v1.Config{}, layer)))
	dir := must(os.MkdirTemp("/var/tmp", "carrel-bench-"))
	defer os.RemoveAll(dir)
	const install, late = "apt-get -qq update && apt-get -qqy --no-install-recommends install jq make", "jq . /settings.json"
	write := func(file, text string) { check(os.WriteFile(filepath.Join(dir, file), []byte(text), 0o644)) }
	write("Dockerfile", fmt.Sprintf("FROM %s\nRUN %s\nCOPY settings.json /\nRUN %s\n", base, install, late))
	write("settings.json", "1")
	runCLI(server, "image", "build", "builder", "--memory", "2048")
	runCLI(server, "image", "import", base, "--name", "bench-base")
	defer runCLI(server, "image", "rm", "bench-base", "bench")

	var first, edited, byHand samples
	allowed := proto.Allow(mirror.Host)
	s := must(server.Create(ctx, proto.CreateSession{Image: "bench-base", Access: proto.Access{Egress: &allowed}}))
	byHand.time(func() { sh(s, install+"; echo 1 >/settings.json; "+late) })
	check(s.Delete(ctx))
	build := func() string { return runCLI(server, "image", "build", dir, "--name", "bench", "--allow", mirror.Host) }
	first.time(func() { fmt.Fprint(os.Stderr, build()) })
	compare("A Dockerfile's first build", first, "its commands in a session", byHand, 1/1.5)
	write("settings.json", "2")
	var said string
	edited.time(func() { said = build() })
	fmt.Fprint(os.Stderr, said)
	compare("Its build after an edit to a late `COPY`", edited, "its first build", first, 0)
	bound("The steps before that `COPY` that ran again", samples{float64(1 - strings.Count(said, "Using cache"))}, 0)
}

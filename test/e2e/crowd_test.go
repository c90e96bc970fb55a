//go:build vm

package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/proto"
)

// forkBomb leaves a process group that forks for ever, and writes its name in /tmp once a fork has failed. Its
// processes share their memory, so what it runs out of is process slots.
const forkBomb = `perl -e 'exit if fork; close STDOUT; close STDERR; $name = shift;
	open GROUP, ">/tmp/$name.group"; print GROUP getpgrp; close GROUP;
	while (1) { next if defined fork; mkdir "/tmp/$name.full"; sleep 1 }' `

func TestACommandCanKillADetachedForkBomb(t *testing.T) {
	t.Parallel()
	b := headless(t)
	// The second bomb starts in the room that was kept from the first.
	for _, name := range []string{"first", "second"} {
		b.sh("%s", forkBomb+name)
		eventually(t, true, func() bool { return errOf(b.Stat(b.ctx, "/tmp/"+name+".full")) == nil })
	}
	require.Equal(t, "room", b.sh("echo room | cat | sudo cat"))
	b.sh("kill -KILL -- -$(cat /tmp/first.group) -$(cat /tmp/second.group)")
	eventually(t, "0", func() string { return b.sh("pgrep -cx perl || true") })
}

func TestSlowACommandCanKillTheShellsForkBomb(t *testing.T) {
	t.Parallel()
	b := headless(t)
	b.sh(`setsid bash -c 'echo $$ >/tmp/group; bomb() { bomb | bomb & }; bomb' >/dev/null 2>&1 &`)
	// It is at its height once it has stopped growing.
	most := 0
	eventually(t, true, func() bool {
		time.Sleep(2 * time.Second)
		before := most
		most = max(most, len(must(b.List(b.ctx, "/proc"))(t)))
		return most == before && most > 500
	})
	b.sh("kill -KILL -- -$(cat /tmp/group)")
	eventually(t, "1", func() string { return b.sh("pgrep -cx bash; true") })
}

func TestAnEnvThatWouldBreakCommandsIsRefused(t *testing.T) {
	t.Parallel()
	const most = 128<<10 - len("BIG=") - 1
	spread := func(prefix string) map[string]string {
		env := map[string]string{}
		for i := range 6 {
			env[fmt.Sprint(prefix, i)] = strings.Repeat("x", 100_000)
		}
		return env
	}
	large, largest := map[string]string{"BIG": strings.Repeat("x", most+1)}, spread("A")
	largest["BIG"] = strings.Repeat("x", most)
	oversized := proto.CreateSession{Image: "headless", Env: large}
	refused(t, errOf(shared.Create(t.Context(), oversized)), proto.TooLarge, `env "BIG"`)
	recipe := "{name: large, env: {BIG: " + large["BIG"] + "}}"
	refused(t, errOf(shared.BuildImage(t.Context(), proto.BuildImage{Recipe: recipe}, nil)), proto.Invalid, `env "BIG"`)

	b := create(t, shared, proto.CreateSession{Image: "headless", Env: largest})
	require.Equal(t, fmt.Sprint(most), b.sh("echo ${#BIG} | cat"))
	for _, err := range []error{
		errOf(b.Exec(b.ctx, proto.Exec{Command: "true", Env: large})),
		errOf(b.RunCode(b.ctx, proto.RunCode{Code: "1", Env: large})),
		errOf(b.CreateContext(b.ctx, proto.CreateContext{Name: "large", Env: large})),
	} {
		refused(t, err, proto.TooLarge, `env "BIG"`)
	}
	added := proto.CreateSession{Snapshot: b.snapshot("").ID, Env: spread("B")}
	refused(t, errOf(shared.Create(t.Context(), added)), proto.TooLarge, "env is past the limit")
}

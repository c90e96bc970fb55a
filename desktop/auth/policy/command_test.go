package policy

import (
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/carrel-vm/carrel/internal/wildcard"
	"github.com/carrel-vm/carrel/proto"
)

func line(text string) Facts { return Facts{Command: text} }

func argv(words ...string) Facts { return Facts{Command: strings.Join(words, " "), Argv: words} }

func effectOf(p *Policy, command Facts) proto.Effect {
	return Levels{p}.Decide(Request{Op: "exec", Facts: command}).Effect
}

func TestADeniedCommandIsDeniedHoweverItIsWrapped(t *testing.T) {
	p := parse(t, `rules: [{deny: commands, commands: ["git push*"]}]`)
	for _, command := range []Facts{
		argv("/bin/sh", "-c", "git push"),
		argv("bash", "-c", "cd x && git push"),
		argv("/bin/bash", "-l", "-c", "--", "git push"),
		argv("bash", "-euo", "pipefail", "-c", "git push", "name"),
		argv("bash", "-c", "-e", "git push"),
		argv("busybox", "sh", "-xc", "git push"),
		argv("sh", "-c", `exec "$@"`, "sh", "git", "push"),
		argv("/usr/bin/git", "push"),
		argv("/usr/bin/env", "-u", "A", "B=c d", "sh", "-c", "git push"),
		argv("sudo", "-u", "root", "timeout", "-s", "KILL", "5", "nice", "-n", "3", "git", "push"),
		argv("su", "-", "user", "-c", "git push"),
		argv("flock", "/tmp/lock", "-c", "git push"),
		argv("xfce4-terminal", "--title=a", "-x", "git", "push"),
		argv("xfce4-terminal", "--command=git push"),
		CommandFacts("", []string{"bash"}, "git push"),
		CommandFacts("sudo sh -s", nil, "git push"),
		line(`sh -c 'git push'`),
		line(`sh -c "bash -c \"git push\""`),
		line(`'git' "pu"sh`),
		line(`\git $'\x70ush'`),
		line("git \\\n push"),
		line(`A=1 >log git push`),
		line(`if true; then git push; fi`),
		line(`{ ! time git push; }`),
		line(`for r in a b; do git push $r; done`),
		line(`echo "$(sh -c 'git push')"`),
		line(`eval 'git push'`),
		line(`echo origin | xargs -n 1 git push`),
		line(`bash <<< 'git push'`),
		line("bash <<EOF\nexec git push\nEOF"),
		line("sudo sh -c 'git push'\nfi"),
		line("exec 2>&1; nohup git push"),
	} {
		require.Equal(t, proto.EffectDeny, effectOf(p, command), "%+v", command)
	}
	for _, command := range []Facts{
		argv("/bin/sh", "-c", "git pull"),
		argv("sh", "script.sh", "git push"),
		argv("sudo", "-u", "root", "echo", "git", "push"),
		CommandFacts("cat", nil, "git push"),
		line(`git commit -m 'git push'`),
		line(`timeout 5 grep -c 'git push' log`),
		line("echo 'unclosed"),
	} {
		require.Equal(t, proto.EffectAllow, effectOf(p, command), "%+v", command)
	}
}

func TestStandardInputThatIsOnlyDataIsNoFact(t *testing.T) {
	require.Empty(t, CommandFacts("sudo -S sh -c 'cat >file'", nil, "a password").Stdin)
}

func TestAnAllowedLineIsAllowedOnlyInAPlainShell(t *testing.T) {
	p := parse(t, `{default: deny, rules: [{allow: commands, commands: ["git *", "make && make test"]}]}`)
	for _, command := range []Facts{
		argv("/bin/sh", "-c", "git status"),
		argv("bash", "-lc", "make  && make test"),
		line("exec 2>&1; git log"),
	} {
		require.Equal(t, proto.EffectAllow, effectOf(p, command), "%+v", command)
	}
	for _, command := range []Facts{
		argv("/bin/sh", "-c", "git status; rm x"),
		argv("/tmp/sh", "-c", "git status"),
		argv("sh", "-e", "git status"),
		argv("sh", "--", "-c", "git status"),
		argv("sh", "-c", "rm x", "git status"),
		argv("bash", "--rcfile", "mine", "-ic", "git status"),
		argv("sudo", "git", "status"),
		argv("exec 2>&1; git", "log"),
	} {
		require.Equal(t, proto.EffectDeny, effectOf(p, command), "%+v", command)
	}
}

func TestACommandTooComplexToReadMeetsEveryRuleThatDenies(t *testing.T) {
	p := parse(t, `rules: [{deny: commands, commands: ["git push*"]}]`)
	for _, text := range []string{
		strings.Repeat("$(", 100_000),
		strings.Repeat("env ", 100) + "true",
		"sudo" + strings.Repeat(" -a sudo", 10_000),
		strings.Repeat("true;", 1<<20),
	} {
		require.Equal(t, proto.EffectDeny, effectOf(p, line(text)), "%.40s", text)
	}
	long := "cat >file <<'EOF'\n" + strings.Repeat("print(\"it's a line of a long program\")\n", 3000) + "EOF"
	require.Equal(t, proto.EffectAllow, effectOf(p, line(long)))
}

func TestPatternsMatchAsRegularExpressionsDo(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		pattern := rapid.StringMatching(`[ab;*]{0,6}`).Draw(t, "pattern")
		text := rapid.StringMatching(`[ab;]{0,5}`).Draw(t, "text")
		reference := func(star string) bool {
			return regexp.MustCompile("^" + strings.ReplaceAll(pattern, "*", star) + "$").MatchString(text)
		}
		require.Equal(t, reference(".*"), wildcard.Match(pattern, text))
		require.Equal(t, reference("[^;]*"), matchesExcept(pattern, text, ";"))
	})
}

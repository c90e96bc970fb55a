//go:build vm && full

package e2e

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/test/rig"
)

func TestFullACodingAgentWorksOnAWebProjectInTheDevImage(t *testing.T) {
	t.Parallel()
	r, dir := newRegistries(t, proto.CreateSession{Image: "dev", Name: "work"}), t.TempDir()
	r.serve(map[string]string{
		"GET registry.npmjs.org/shout": `{"name": "shout", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0":
			{"name": "shout", "version": "1.0.0", "dist": {"tarball": "https://registry.npmjs.org/shout/-/shout-1.0.0.tgz"}}}}`,
		"GET registry.npmjs.org/shout/-/": tarred(t, map[string]string{
			"package/package.json": `{"name": "shout", "version": "1.0.0"}`,
			"package/index.js":     "module.exports = (text) => text.toUpperCase();",
		}),
	})
	local := func(script string) string { return shell(t, r.server, dir, sshSetUp+script) }
	local(`cp -r ` + rig.Path("test", "e2e", "testdata", "shop") + ` shop; cd shop; mv gitignore .gitignore; echo KEY=1 >.env
		git init -q; git add .; git -c user.name=a -c user.email=a@a.test commit -qm first`)

	local("carrel cp -r --gitignore shop work:")
	r.sh("test ! -e shop/.env")
	local("carrel egress work --allow preset:npm")
	require.Contains(t, r.sh("cd shop; npm install --no-audit --no-package-lock && npm test"), "# pass 1")
	local("carrel exec -d work --cwd shop -- node server.js")
	const visit = `curl -fs --retry 120 --retry-delay 1 "$(carrel preview $id 3000)" `
	require.Equal(t, "TEA", local("id=work;"+visit+"-d tea"))

	fork := own(t, must(r.Fork(r.ctx, proto.Fork{}))(t)[0])
	require.Equal(t, "TEA,JAM", local("id="+fork.ID+";"+visit+"-d jam"), "the fork has the running server and its database")
	require.Equal(t, "TEA", local("id=work;"+visit))

	fork.sh(`cd shop; sed -i 's/join(",")/join(" ")/' $(rg -l 'join\(",'); echo 'int main() { return 0; }' >/tmp/c.c; make -C /tmp c; /tmp/c
		jq -e .name package.json; command -v nano vi`)
	local("carrel ssh " + fork.ID + " git -C shop diff | git -C shop apply")
	require.Equal(t, "M server.js", local("git -C shop status --short"))

	// rsync works by the configuration and by -e alike.
	local(`rsync -a -e "ssh -F $config" --exclude .git ` + fork.ID + `.carrel:shop/ copy; cmp copy/server.js shop/server.js
		test -e copy/node_modules/shout/index.js; rm copy/test.js; rsync -a --delete --exclude .git -e "$0 ssh" copy/ work:shop`)
	require.Equal(t, "M server.js\n D test.js", r.sh("git -C shop status --short"))
}

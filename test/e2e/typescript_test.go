//go:build vm

package e2e

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/test/rig"
)

// installPacked puts the TypeScript SDK in a project as npm would, beside links to the packages that it or a user needs.
func installPacked(t *testing.T, project string) {
	modules, sdk := filepath.Join(project, "node_modules"), rig.Path("sdk", "typescript")
	const script = `mkdir -p "$0/carrel" "$0/.bin"
		tar -xzf "$0/$(npm pack --silent --ignore-scripts --pack-destination "$0")" -C "$0/carrel" --strip-components 1
		ln -s "$PWD"/node_modules/{ws,tar,@types,@openai,@ai-sdk,ai,@ui-tars,playwright-core,puppeteer-core} "$0"
		ln -s "$PWD"/node_modules/.bin/{tsx,tsc} "$0/.bin"`
	cmd := exec.CommandContext(t.Context(), "bash", "-ec", script, modules)
	cmd.Dir = sdk
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", output)
}

// newerNode is a PATH whose node is one that the frameworks take. The SDK itself runs on the system's.
func newerNode() string {
	return rig.Path(".cache", "node", "bin") + ":" + os.Getenv("PATH")
}

// runPacked runs one of the SDK's test files in a project outside the checkout.
func runPacked(t *testing.T, server *rig.Server, file, path string) {
	project := t.TempDir()
	installPacked(t, project)
	const script = `cp examples/* "test/$1" ../../docs/guides/typescript.md "$0"
		cd "$0"
		echo '{"type": "module"}' >package.json
		node --test-reporter=spec "$1"`
	runClient(t, server, "sdk/typescript", []string{"PATH=" + path}, "bash", "-ec", script, project, file)
}

func TestThePackedTypeScriptSDK(t *testing.T) {
	t.Parallel()
	runPacked(t, shared, "sessions.test.js", os.Getenv("PATH"))
}

func TestSlowEachTypeScriptAdapterFinishesATask(t *testing.T) {
	t.Parallel()
	runPacked(t, ownServer(t, ""), "adapters.test.js", newerNode())
}

func TestSlowPlaywrightAndPuppeteerDriveChromium(t *testing.T) {
	t.Parallel()
	o := newOutside(t, "")
	o.secure.Mux.HandleFunc("/page", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/html")
		fmt.Fprint(w, `<script>document.title = location.host; let count = 0</script>
			<button onclick="this.textContent = 'Pressed ' + ++count">Press</button> <input type="password">`)
	})
	runPacked(t, o.Server, "browsers.test.js", newerNode())
}

//go:build vm

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/test/rig/probed"
	"github.com/carrel-vm/carrel/test/rig/viewers"
)

func TestAPersonTakesOverInFirefox(t *testing.T) {
	t.Parallel()
	b := desktop(t)
	probe := b.probe()
	must(probe.Do(b.ctx, "fill 204080"))(t)
	firefox := must(viewers.StartFirefox(b.ctx, t.TempDir()))(t)
	defer firefox.Close()
	value := func(expression string) string {
		text, _ := firefox.Value(expression) // The page may be loading.
		return text
	}
	clickOn := func(element string) {
		var x, y int
		eventually(t, 2, func() int {
			const centre = `((r) => [r.x + r.width / 2, r.y + r.height / 2].map(Math.floor))(%s.getBoundingClientRect())`
			found, _ := fmt.Sscanf(value(fmt.Sprintf(centre, element)), "%d,%d", &x, &y)
			return found
		})
		require.NoError(t, firefox.Click(x, y))
	}

	require.NoError(t, firefox.Open(b.link(proto.CreateLink{}).URL))
	eventually(t, "2,4,8,16", func() string { return value("[..." + corner + "].map((n) => Math.round(n / 16))") })
	clickOn(ready("Take over"))
	eventually(t, true, func() bool { return strings.Contains(b.control().Person, "/Firefox-Linux-") })
	// The banner moves the screen down, and the page hears of the takeover after the server has it.
	eventuallyContains(t, "You have control", func() string { return value(`document.querySelector("#banner").textContent`) })
	clickOn(canvas)
	require.NoError(t, firefox.Type("Hi é."))
	events := typedUntil(t, probe, '.')
	require.Equal(t, "Hi é.", probed.Text(events))
	press := probed.Only("press", events)[0]
	require.InDeltaSlice(t, []int{640, 400}, []int{press.X, press.Y}, 3)

	clickOn(ready("Terminal"))
	eventuallyContains(t, "user@carrel", func() string { return value(`document.querySelector("#terminal").textContent`) })
	clickOn(ready("Hand back"))
	eventually(t, "", func() string { return b.control().Person })
}

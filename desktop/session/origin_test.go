package session

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

func TestARequestIsHeldToWhatItsSourceAllows(t *testing.T) {
	desktop := source{screen: guest.Size{Width: 1280, Height: 800}, smallestDiskMB: 1024}
	headless, stock := source{smallestDiskMB: 1024}, desktop
	stock.isStock = true
	for _, c := range []struct {
		request proto.CreateSession
		from    source
		want    proto.Code
	}{
		{proto.CreateSession{DiskMB: 1024}, stock, ""},
		{proto.CreateSession{DiskMB: 2048}, stock, proto.Unsupported},
		{proto.CreateSession{Env: map[string]string{"A": "b"}}, stock, proto.Unsupported},
		{proto.CreateSession{DiskMB: 1023}, desktop, proto.Invalid},
		{proto.CreateSession{Width: new(0)}, desktop, proto.Invalid},
		{proto.CreateSession{Width: new(800)}, headless, proto.NoDisplay},
		{proto.CreateSession{Record: true}, headless, proto.NoDisplay},
	} {
		_, err := Origin{}.sized(c.request, c.from, proto.DefaultLimits())
		require.Equal(t, c.want, proto.CodeOf(err), "%+v: %v", c.request, err)
	}
}

func TestOnlyASideThatIsAskedForChanges(t *testing.T) {
	from := source{screen: guest.Size{Width: 1280, Height: 800}}
	origin, err := Origin{diskMB: 5}.sized(proto.CreateSession{Height: new(720)}, from, proto.DefaultLimits())
	require.NoError(t, err)
	require.Equal(t, Origin{diskMB: 5, screen: guest.Size{Width: 1280, Height: 720}}, origin)
	origin, err = Origin{}.sized(proto.CreateSession{}, from, proto.DefaultLimits())
	require.NoError(t, err)
	require.Zero(t, origin.screen, "it is not resized")
}

package images

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/proto"
)

func TestTheClocksRequestCarriesTheTime(t *testing.T) {
	now := time.Unix(1_800_000_000, 600e6)
	for hooks, want := range map[proto.StockHooks][]string{
		{ClockURL: "http://localhost:5000/execute", ClockBody: ` {"at": {{unix}}}`}: {
			"POST /execute ", "application/json", `{"at": 1800000001}`,
		},
		{ClockURL: "http://127.0.0.1:5000/set?to={{iso}}"}: {"GET /set?to=2027-01-15T08:00:01Z "},
	} {
		require.NoError(t, CheckHooks(hooks))
		request, port, err := ClockRequest(hooks, now)
		require.NoError(t, err)
		require.Equal(t, 5000, port)
		var sent strings.Builder
		require.NoError(t, request.Write(&sent))
		for _, part := range want {
			require.Contains(t, sent.String(), part)
		}
	}
}

func TestHooksThatCouldNotWorkAreRefused(t *testing.T) {
	for _, url := range []string{
		"", "localhost:5000/x", "https://localhost/x", "http://example.com/", "http://localhost:0/", "http://localhost:70000/",
		"http://localhost/\r\nHeader: x",
	} {
		require.ErrorContains(t, CheckHooks(proto.StockHooks{ClockURL: url, ClockBody: "{}"}), "clock_url must be like", url)
	}
	require.ErrorContains(t, CheckHooks(proto.StockHooks{ReadyPort: 70000}), "ready_port")
	require.NoError(t, CheckHooks(proto.StockHooks{}))
}

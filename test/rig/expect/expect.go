// Package expect has the checks that the suites with real VMs share.
package expect

import (
	"cmp"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/proto"
)

// Timeout bounds every wait. It says only that nothing hangs; speed is measured by make bench.
const Timeout = 4 * time.Minute

// AwaitFor is how long Eventually waits. CARREL_AWAIT shortens it, for work on a test that fails.
func AwaitFor() time.Duration {
	given, _ := time.ParseDuration(os.Getenv("CARREL_AWAIT"))
	return cmp.Or(given, Timeout)
}

// Eventually asks until it gets what it wants, and fails with the last answer.
func Eventually[T comparable](t *testing.T, want T, get func() T) {
	t.Helper()
	got := get()
	for deadline := time.Now().Add(AwaitFor()); got != want && time.Now().Before(deadline); got = get() {
		time.Sleep(100 * time.Millisecond)
	}
	require.Equal(t, want, got)
}

// Refused fails unless the error has the code and names its cause.
func Refused(t *testing.T, err error, code proto.Code, mentions string) {
	t.Helper()
	require.ErrorContains(t, err, mentions)
	require.Equal(t, code, proto.CodeOf(err), err.Error())
}

// Answer makes a request without the SDK. Headers come in pairs, and may replace the token or the Host.
func Answer(t *testing.T, token, method, url, body string, headers ...string) (int, http.Header, string) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, url, strings.NewReader(body))
	require.NoError(t, err)
	request.Header.Set("Authorization", "Bearer "+token)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	request.Host = request.Header.Get("Host")
	response, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return response.StatusCode, response.Header, string(answer)
}

package carrel

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/proto"
)

// flaky answers each request with the next of some statuses, and notes its key. A status of 0 cuts the connection.
type flaky struct {
	mu       sync.Mutex
	statuses []int
	keys     []string
}

func (f *flaky) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	f.mu.Lock()
	defer f.mu.Unlock()
	status := f.statuses[min(len(f.keys), len(f.statuses)-1)]
	f.keys = append(f.keys, r.Header.Get(proto.KeyHeader))
	if status == 0 {
		panic(http.ErrAbortHandler)
	}
	codes := map[int]proto.Code{http.StatusServiceUnavailable: proto.Unavailable, http.StatusConflict: proto.Conflict}
	w.WriteHeader(status)
	fmt.Fprintf(w, `{"code": %q, "detail": "said"}`, codes[status])
}

func createOn(t *testing.T, retry time.Duration, statuses ...int) (keys []string, _ error) {
	handler := &flaky{statuses: statuses}
	server := httptest.NewServer(handler)
	client := &Client{URL: server.URL, Token: "t", HTTP: server.Client(), Retry: retry}
	_, err := client.Create(t.Context(), proto.CreateSession{})
	server.Close()
	return handler.keys, err
}

func TestARequestThatLosesItsServerIsSentAgainUnderTheSameKey(t *testing.T) {
	keys, err := createOn(t, 0, 0, http.StatusServiceUnavailable, http.StatusCreated)
	require.NoError(t, err)
	require.NotEmpty(t, keys[0])
	require.Equal(t, []string{keys[0], keys[0], keys[0]}, keys)
}

func TestARefusalIsNotTriedAgain(t *testing.T) {
	keys, err := createOn(t, 0, http.StatusConflict)
	require.Equal(t, proto.Conflict, proto.CodeOf(err))
	require.Len(t, keys, 1)
}

func TestAServerThatStaysLostLeavesTheOutcomeUnknown(t *testing.T) {
	_, err := createOn(t, 50*time.Millisecond, 0)
	require.Equal(t, proto.OutcomeUnknown, proto.CodeOf(err))
}

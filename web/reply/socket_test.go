package reply

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/gorilla/websocket"
	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/desktop/auth/identity"
)

func TestABrokenConnectionLeavesItsHandlerToSayWhyTheSocketEnded(t *testing.T) {
	causes := make(chan [2]error, 1)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		Upgrade(w, r, identity.Identity{}, func(ctx context.Context, socket *Socket, stop func(error)) {
			_, _, err := socket.ReadMessage()
			stop(err)
			causes <- [2]error{err, context.Cause(ctx)}
		})
	}))
	defer server.Close()
	conn, response, err := websocket.DefaultDialer.Dial("ws"+server.URL[4:], nil)
	require.NoError(t, err)
	defer response.Body.Close()
	require.NoError(t, conn.Close())
	got := <-causes
	require.Equal(t, got[0], got[1])
}

package main

import (
	"encoding/hex"
	"net"
	"testing"

	vnc "github.com/mitchellh/go-vnc"
	"github.com/stretchr/testify/require"
)

// askPassword serves one client the handshake, and then hangs up.
func askPassword(t *testing.T, password string) (client net.Conn, outcome <-chan error) {
	client, server := net.Pipe()
	t.Cleanup(func() { _ = client.Close() })
	done := make(chan error, 1)
	go func() {
		done <- authenticateVNCClient(server, password)
		_ = server.Close()
	}()
	return client, done
}

func TestAVNCClientNeedsThePassword(t *testing.T) {
	password := newVNCPassword()
	require.Len(t, password, 8)
	require.NotEqual(t, password, newVNCPassword())
	try := func(auth vnc.ClientAuth) (told, outcome error) {
		client, done := askPassword(t, password)
		_, told = vnc.Client(client, &vnc.ClientConfig{Auth: []vnc.ClientAuth{auth}})
		return told, <-done
	}

	_, outcome := try(&vnc.PasswordAuth{Password: password})
	require.NoError(t, outcome)
	told, outcome := try(&vnc.PasswordAuth{Password: "a guess"})
	require.ErrorIs(t, outcome, errWrongVNCPassword)
	require.ErrorContains(t, told, "password is wrong")
	_, outcome = try(new(vnc.ClientAuthNone))
	require.Error(t, outcome)
}

func TestAVNCClientCannotChooseToGiveNoPassword(t *testing.T) {
	client, outcome := askPassword(t, "password")
	_, err := transact(client, nil, 12)
	require.NoError(t, err)
	_, err = transact(client, []byte(rfbVersion), 2)
	require.NoError(t, err)
	_, err = transact(client, []byte{securityNone}, 4)
	require.Error(t, err)
	require.ErrorContains(t, <-outcome, "not offered")
}

// macOS's Screen Sharing answers with version 3.3.
func TestAVNCClientOfVersion33IsToldToGiveThePassword(t *testing.T) {
	client, outcome := askPassword(t, "password")
	_, err := transact(client, nil, 12)
	require.NoError(t, err)
	asked, err := transact(client, []byte("RFB 003.003\n"), 4+16)
	require.NoError(t, err)
	require.Equal(t, "00000002", hex.EncodeToString(asked[:4]))
	result, err := transact(client, vncResponse("password", asked[4:]), 4)
	require.NoError(t, err)
	require.Equal(t, "00000000", hex.EncodeToString(result))
	require.NoError(t, <-outcome)
}

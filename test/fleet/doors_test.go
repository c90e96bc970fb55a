//go:build full

package fleet

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/fleet/kube"
	"github.com/carrel-vm/carrel/proto"
	carrel "github.com/carrel-vm/carrel/sdk/go"
	"github.com/carrel-vm/carrel/test/rig/cluster"
	"github.com/carrel-vm/carrel/test/rig/expect"
	"github.com/carrel-vm/carrel/test/rig/viewers"
)

// request sends the administrator's token, unless the headers, which come in pairs, have another.
func request(t *testing.T, method, url, body string, headers ...string) string {
	t.Helper()
	_, _, answer := expect.Answer(t, parts.Token, method, url, body, headers...)
	return answer
}

func TestEveryDoorOpensThroughAGatewayAndNoneTouchesTheAPIServer(t *testing.T) {
	begin(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	s := right.Session(create(t, a, proto.CreateSession{Image: "desktop", Name: "desk"}).ID)
	const serve = "mkdir fleet; echo served >fleet/await; python3 -m http.server -b 127.0.0.1"
	must(s.Start(ctx, proto.Exec{Command: serve}))(t)
	link := must(s.Link(ctx, proto.CreateLink{}))(t)
	preview := must(url.Parse(must(s.Preview(ctx, proto.CreatePreview{Port: 8000}))(t).URL))(t)
	require.True(t, strings.HasPrefix(link.URL, right.URL+"/view/"), link.URL)
	calls := func() int { return must(parts.Calls(cluster.Writes+" "+cluster.Reads, "sessions"))(t) }
	before := calls()

	socket := must(s.Connect(ctx))(t)
	defer socket.Close()
	for i := range 20 {
		must(socket.Act(ctx, carrel.Click(100+i, 300)))(t)
		must(right.Session("desk").Act(ctx, carrel.Click(200+i, 300)))(t)
	}
	require.Contains(t, sh(t, s, "xdotool getmouselocation"), "x:219 y:300")
	large := make([]byte, 20<<20)
	_, _ = rand.Read(large)
	require.NoError(t, s.Write(ctx, "large", struct{ io.Reader }{bytes.NewReader(large)}))
	require.True(t, bytes.Equal(large, must(s.ReadFile(ctx, "large"))(t)))
	output := must(s.Stream(ctx, proto.Exec{Command: "echo early; sleep 1000"}))(t)
	for event := must(output.Next())(t); string(event.Data) != "early\n"; event = must(output.Next())(t) {
		require.Nil(t, event.Exit)
	}
	require.NoError(t, output.Close())
	eventually(t, "served\n", func() string {
		return request(t, "GET", left.URL+"/fleet/await?"+preview.RawQuery, "", "Host", preview.Host)
	})
	var frames atomic.Int64
	require.NoError(t, viewers.Video(ctx, link.URL, &frames))
	eventually(t, true, func() bool { return frames.Load() > 0 })
	const call = `{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "run_command", "arguments": {"session": "desk", "command": "echo by MCP >mcp"}}}`
	said := request(t, "POST", left.URL+"/mcp", call,
		"Content-Type", "application/json", "Accept", "application/json, text/event-stream")
	require.Equal(t, "by MCP", sh(t, s, "cat mcp || true"), said)
	require.Contains(t, request(t, "POST", left.URL+"/osworld/"+s.ID+"/screen_size", ""), "1280")
	require.Equal(t, before, calls())

	var sandbox struct{ SandboxID, EnvdAccessToken string }
	made := request(t, "POST", left.URL+"/e2b/sandboxes", `{"templateID": "base", "timeout": 600}`,
		"X-API-Key", parts.Token)
	require.NoError(t, json.Unmarshal([]byte(made), &sandbox))
	sh(t, right.Session(sandbox.SandboxID), "echo by E2B >e2b")
	require.Equal(t, "by E2B\n", request(t, "GET", right.URL+"/e2b/files?path=e2b", "",
		"E2b-Sandbox-Id", sandbox.SandboxID, "X-Access-Token", sandbox.EnvdAccessToken, "Authorization", ""))
	signature := sha256.Sum256([]byte("e2b:read::" + sandbox.EnvdAccessToken))
	signed := url.Values{"path": {"e2b"}, "signature": {"v1_" + base64.RawStdEncoding.EncodeToString(signature[:])}}
	var build struct{ BuildID string }
	asked := request(t, "POST", left.URL+"/e2b/v3/templates", `{"name": "made"}`, "X-API-Key", parts.Token)
	require.NoError(t, json.Unmarshal([]byte(asked), &build))
	// Only one node knows each of these, and a gateway would pick one at random.
	for range 8 {
		require.Equal(t, "by E2B\n", request(t, "GET", right.URL+"/files?"+signed.Encode(), "", "Authorization", ""))
		status := right.URL + "/e2b/templates/made/builds/" + build.BuildID + "/status"
		require.Contains(t, request(t, "GET", status, "", "X-API-Key", parts.Token), `"waiting"`)
	}
	require.Equal(t, "once\n", must(left.ExecOnce(ctx, proto.OneShot{Exec: proto.Exec{Command: "echo once"}}))(t).Stdout)

	require.Contains(t, request(t, "GET", left.URL, ""), "main.js")
	require.Contains(t, request(t, "GET", left.URL+"/v1/sessions/desk", "", "Authorization", "Bearer wrong"),
		`"unauthorized"`)
	require.Contains(t, request(t, "GET", left.URL+"/v1/server", "", "Host", "elsewhere.test"), `"denied"`)
	require.Contains(t, request(t, "GET", left.URL+"/v1/server", "", "Host", "carrel.desks.svc:7700"), `"version"`)
	row := strings.Fields(must(parts.Kubectl("get", "sessions", s.ID, "--no-headers"))(t))[:6]
	require.Equal(t, []string{s.ID, "desk", "default", "running", "a", "desktop"}, row)
}

func TestMembersKnowEachOtherByTheirCertificates(t *testing.T) {
	begin(t)
	as := func(role, path string) string {
		settings := &tls.Config{InsecureSkipVerify: true}
		if role != "" {
			pair := must(tls.LoadX509KeyPair(parts.Path(role+".crt"), parts.Path(role+".key")))(t)
			settings.Certificates = []tls.Certificate{pair}
		}
		r := must(http.NewRequestWithContext(t.Context(), "GET", "https://"+a.Address+path, strings.NewReader("{}")))(t)
		r.Header.Set("Authorization", "Bearer "+parts.Token)
		response, err := (&http.Transport{TLSClientConfig: settings, DisableKeepAlives: true}).RoundTrip(r)
		require.NoError(t, err)
		defer response.Body.Close()
		return fmt.Sprint(response.StatusCode)
	}
	require.Equal(t, []string{"200", "403", "403"},
		[]string{as("", "/healthz"), as("", "/v1/server"), as("", "/fleet/await")})
	require.Equal(t, []string{"200", "403"}, []string{as("gateway", "/v1/server"), as("gateway", "/fleet/await")})
	require.Equal(t, []string{"403", "200"}, []string{as("node", "/v1/server"), as("node", "/fleet/await")})
	require.Contains(t, request(t, "POST", left.URL+"/fleet/"+kube.TenantCall, "", kube.SchemeHeader, ""),
		"there is no route")

	// A gateway's certificate is the fleet's own, and still does not pass for a node's.
	peers := must(kube.OpenPeers(settingsOf(t, "gateway").Fleet, kube.GatewayRole))(t)
	gateways := must(tls.LoadX509KeyPair(parts.Path("gateway.crt"), parts.Path("gateway.key")))(t)
	listener := must(tls.Listen("tcp", "127.0.0.1:0", &tls.Config{Certificates: []tls.Certificate{gateways}}))(t)
	impostor := &http.Server{Handler: http.NotFoundHandler()}
	go func() { _ = impostor.Serve(listener) }()
	defer impostor.Close()
	falseNode := kube.Node{Address: listener.Addr().String()}
	require.ErrorContains(t, peers.Call(t.Context(), falseNode, "await", nil, nil), "not node.carrel")
}

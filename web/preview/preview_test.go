package preview

import (
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/fleet/kube"
	"github.com/carrel-vm/carrel/web/previewurl"
)

func TestTheGuestsAppSeesAllOfARequestButItsCredential(t *testing.T) {
	in := httptest.NewRequestWithContext(t.Context(), "GET", "https://app.test/a?x=%7e;y&carrel_preview=secret&z", nil)
	in.Header = http.Header{
		"Carrel-Preview": {"secret"},
		"Cookie":         {"carrel_preview=secret; a=1", "b=2;carrel_preview=secret"},
		"Referer":        {"https://app.test/?carrel_preview=secret"},
		"Authorization":  {"Bearer the app's own"},
	}
	r := &httputil.ProxyRequest{In: in, Out: in.Clone(t.Context())}
	rewrite(r, previewurl.Site{Secure: true})

	require.Equal(t, "http://app.test/a?x=%7e;y&z", r.Out.URL.String())
	require.Equal(t, http.Header{
		"Cookie":            {"a=1; b=2"},
		"Referer":           {"https://app.test/"},
		"Authorization":     {"Bearer the app's own"},
		"X-Forwarded-Host":  {"app.test"},
		"X-Forwarded-Proto": {"https"},
	}, r.Out.Header)
}

func TestAnAppsAnswerReachesNoOtherOriginAndSteersNoGateway(t *testing.T) {
	response := &http.Response{Header: http.Header{
		"Set-Cookie":   {"a=1; DOMAIN = test; Path=/", "carrel_preview=forged", "domain=a value"},
		kube.AskHeader: {"another node"},
	}}
	require.NoError(t, confine(response))
	require.Equal(t, http.Header{"Set-Cookie": {"a=1; Path=/", "domain=a value"}}, response.Header)
}

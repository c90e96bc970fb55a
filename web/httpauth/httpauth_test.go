package httpauth

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/desktop/auth"
	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/proto"
)

func TestACredentialIsReadOnlyFromWhereItsDoorTakesOne(t *testing.T) {
	watching, typing, keyed := Door{LinkRight: ops.Watch}, Door{LinkRight: ops.Type}, Door{TokenHeader: "X-Key"}
	token, link := auth.Credential{Text: "c"}, auth.Credential{Text: "c", IsLink: true}
	for name, c := range map[string]struct {
		door                 Door
		query, header, value string
		want                 auth.Credential
	}{
		"a bearer token":               {typing, "", "Authorization", "Bearer c", token},
		"one typed carelessly":         {typing, "", "Authorization", "bearer  c ", token},
		"a link":                       {typing, "", "Authorization", "Link c", link},
		"another scheme":               {typing, "", "Authorization", "Basic c", auth.Credential{}},
		"a socket's protocol":          {typing, "", "Sec-Websocket-Protocol", "carrel, carrel.link.c", link},
		"a link in a URL, to watch":    {watching, "link=c", "Accept", "*/*", link},
		"a link in a URL, to do more":  {typing, "link=c", "Accept", "*/*", auth.Credential{}},
		"a door's own header":          {keyed, "", "X-Key", "c", token},
		"not Authorization, beside it": {keyed, "", "Authorization", "Link c", auth.Credential{}},
		"a tenant":                     {typing, "", proto.TenantHeader, "acme", auth.Credential{Tenant: "acme"}},
	} {
		request := httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/?"+c.query, nil)
		request.Header.Set(c.header, c.value)
		require.Equal(t, c.want, c.door.credentialOf(request), name)
	}
}

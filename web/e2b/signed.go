package e2b

import (
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base64"
	"fmt"
	"math"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/carrel-vm/carrel/desktop"
	"github.com/carrel-vm/carrel/desktop/auth"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/web/httpauth"
)

// accessToken is one that a sandbox's client has been given. A signed URL names no sandbox, and has only a hash of its
// token. So the door remembers the tokens, and tries each.
type accessToken struct {
	session *desktop.Handle
	text    string
}

func (t accessToken) isOver() bool {
	return !t.session.Exists() || t.session.Identity().Lapsed() != nil
}

// accessTokenFor gives a key the same token for a sandbox each time, so that connecting again and again fills no table.
func (d *door) accessTokenFor(h *desktop.Handle, key string) (string, error) {
	id := fmt.Sprintf("%s %x", h.Info().ID, sha256.Sum256([]byte(key)))
	if known, found := d.tokens.get(id); found {
		return known.text, nil
	}
	text, err := h.ConfineToken(key)
	if err == nil {
		d.tokens.put(id, accessToken{h, text}, math.MaxInt)
	}
	return text, err
}

// signatureOf is as E2B's SDKs sign a URL's query.
func signatureOf(query url.Values, operation, token string) string {
	text := query.Get("path") + ":" + operation + ":" + query.Get("username") + ":" + token
	if query.Has("signature_expiration") {
		text += ":" + query.Get("signature_expiration")
	}
	hash := sha256.Sum256([]byte(text))
	return "v1_" + base64.RawStdEncoding.EncodeToString(hash[:])
}

var errUnknownSignature = proto.Errorf(proto.Unauthorized,
	"the signature is wrong, or its sandbox has ended; after a restart of the server, connect and sign the URL again")

// signerOf finds the token that has signed a query.
func (d *door) signerOf(query url.Values, operation string) (accessToken, error) {
	const longest = 8 << 10
	if len(query.Get("path"))+len(query.Get("username"))+len(query.Get("signature_expiration")) > longest {
		return accessToken{}, errUnknownSignature
	}
	given := []byte(query.Get("signature"))
	token, found := d.tokens.find(func(t accessToken) bool {
		return subtle.ConstantTimeCompare(given, []byte(signatureOf(query, operation, t.text))) == 1
	})
	if !found {
		return token, errUnknownSignature
	}
	return token, nil
}

func hasExpired(query url.Values) bool {
	until, _ := strconv.ParseInt(query.Get("signature_expiration"), 10, 64) // What is no number is long past.
	return query.Has("signature_expiration") && time.Now().Unix() > until
}

// routeSigned is outside the prefix, which the SDKs leave out of the URLs that they sign.
func (d *door) routeSigned() {
	route := func(pattern, operation string, serve func(http.ResponseWriter, *http.Request, *desktop.Handle) error) {
		d.mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			token, err := d.signerOf(r.URL.Query(), operation)
			if err != nil {
				fail(w, r, err)
				return
			}
			if hasExpired(r.URL.Query()) {
				answer(w, http.StatusUnauthorized, failure{http.StatusUnauthorized, "signature is already expired"})
				return
			}
			h, err := d.svc.AuthenticateConfined(r.Context(), auth.DoorE2B, token.session.Info().ID, token.text)
			if err != nil {
				fail(w, r, err)
				return
			}
			fail(w, r, httpauth.As(h.Caller, r, func(entry httpauth.Entry) error {
				return explain(h, serve(w, r.WithContext(entry.Context), h))
			}))
		})
	}
	route("GET /files", "read", download)
	route("POST /files", "write", receiveFiles)
	// A fleet's gateway asks each node so whether a signature is one of its own.
	d.mux.HandleFunc("OPTIONS /files", func(w http.ResponseWriter, r *http.Request) {
		_, err := d.signerOf(r.URL.Query(), "read")
		if err != nil {
			_, err = d.signerOf(r.URL.Query(), "write")
		}
		fail(w, r, err)
	})
}

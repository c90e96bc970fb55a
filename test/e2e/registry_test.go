//go:build vm

package e2e

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/test/container"
	"github.com/carrel-vm/carrel/test/rig/mock"
)

const registryUser, registryPassword = "reader", "made-up-password"

// privateRegistry is a container registry on loopback that asks for a password.
type privateRegistry struct {
	t *testing.T
	// auth is the name and the password as Docker's configuration has them.
	host, auth string
}

func newPrivateRegistry(t *testing.T) privateRegistry {
	store := mock.Registry()
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if user, password, _ := r.BasicAuth(); user != registryUser || password != registryPassword {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		store.ServeHTTP(w, r)
	}))
	t.Cleanup(site.Close)
	return privateRegistry{t, site.Listener.Addr().String(), base64.StdEncoding.EncodeToString([]byte(registryUser + ":" + registryPassword))}
}

func (r privateRegistry) push(tag string, image v1.Image) {
	login := remote.WithAuth(&authn.Basic{Username: registryUser, Password: registryPassword})
	require.NoError(r.t, remote.Write(must(name.ParseReference(r.host+"/"+tag))(r.t), image, login))
}

// logIn is the start of a script that has Docker's credentials for the registry.
func (r privateRegistry) logIn() string {
	return fmt.Sprintf(`export DOCKER_CONFIG=$PWD; echo '{"auths": {%q: {"auth": %q}}}' >config.json; `, r.host, r.auth)
}

// busyboxFiles are a small system with the users root and app.
func busyboxFiles(t *testing.T) []container.File {
	files := container.Files("bin/sh->busybox etc/passwd=root:x:0:0::/root:/bin/sh\napp:x:70:70::/srv:/bin/sh\n etc/group=root:x:0:\napp:x:70:\n")
	return append(files, program(t, "bin/busybox", "/bin/busybox"))
}

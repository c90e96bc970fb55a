// Package identity says who a caller is: the holder of the administrator's token, or of a signed link.
package identity

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/google/renameio/v2"

	"github.com/carrel-vm/carrel/desktop/store"
	"github.com/carrel-vm/carrel/proto"
)

// Role is how much an identity may do.
type Role string

// The roles.
const (
	Admin Role = "admin"
	// Watcher, Controller and Manager are the links to one session, of proto's three kinds of access.
	Watcher    Role = "watch"
	Controller Role = "control"
	Manager    Role = "manage"
	// Operator is signed in to the app, for every session. Invited may become one.
	Operator Role = "operate"
	Invited  Role = "invited"
)

// Access is the role as the API names it.
func (r Role) Access() string {
	if r == Watcher {
		return string(proto.AccessView)
	}
	return string(r)
}

// Visitor is the role that may connect to one port of one session.
func Visitor(port int) Role { return Role("port-" + strconv.Itoa(port)) }

// Identity is a caller whose credential has been checked.
type Identity struct {
	// Name is the actor in the journal.
	Name string
	Role Role
	// Session and Expires bound a link. They are zero for the administrator.
	Session string
	Expires time.Time
	// life ends when a link is revoked.
	life context.Context
}

// IsPerson is true of links. The token is taken to be the agent's.
func (who Identity) IsPerson() bool { return who.Role != Admin }

// IsPersonsName is IsPerson for an actor in the journal.
func IsPersonsName(name string) bool { return strings.HasPrefix(name, linkPrefix) }

// Lapsed says why a link is no longer good, or is nil.
func (who Identity) Lapsed() error {
	if who.life != nil && !time.Now().Before(who.Expires) {
		return ErrExpired
	} else if who.life != nil && who.life.Err() != nil {
		return ErrRevoked
	}
	return nil
}

// While returns a context that also ends when the identity lapses.
func (who Identity) While(ctx context.Context) (context.Context, context.CancelCauseFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	if who.life == nil {
		return ctx, cancel
	}
	timer, forget := time.AfterFunc(time.Until(who.Expires), func() { cancel(ErrExpired) }), context.AfterFunc(who.life, func() { cancel(ErrRevoked) })
	return ctx, func(cause error) {
		timer.Stop()
		forget()
		cancel(cause)
	}
}

// Keys check credentials.
type Keys struct {
	Links
	token [sha256.Size]byte
}

// Load reads the secrets in a state folder, making them on the first start.
func Load(ctx context.Context, home string, db *store.DB) (*Keys, error) {
	token, err := secret(filepath.Join(home, "token"), "carrel_")
	if err != nil {
		return nil, err
	}
	linkKey, err := secret(filepath.Join(home, "link-key"), "")
	if err != nil {
		return nil, err
	}
	keys := &Keys{Links{key: []byte(linkKey), db: db, known: map[string]*link{}}, sha256.Sum256([]byte(token))}
	return keys, keys.load(ctx)
}

func secret(path, prefix string) (string, error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		data = []byte(prefix + strings.ToLower(rand.Text()+rand.Text()) + "\n")
		err = renameio.WriteFile(path, data, 0o600)
	}
	text := strings.TrimSpace(string(data))
	if err == nil && text == "" {
		err = fmt.Errorf("%s is empty; delete it to have a new one made", path)
	}
	return text, err
}

// Token checks a bearer token.
func (k *Keys) Token(token string) (Identity, error) {
	if token == "" {
		return Identity{}, proto.Errorf(proto.Unauthorized, "send Authorization: Bearer TOKEN; the token is in $CARREL_HOME/token on the server")
	}
	if hash := sha256.Sum256([]byte(token)); subtle.ConstantTimeCompare(hash[:], k.token[:]) != 1 {
		return Identity{}, proto.Errorf(proto.Unauthorized, "the token is not this server's; see $CARREL_HOME/token on the server")
	}
	return Identity{Name: "admin", Role: Admin}, nil
}

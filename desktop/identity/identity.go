// Package identity says who a caller is: the holder of the administrator's token, or of a signed link.
package identity

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/google/renameio/v2"

	"github.com/carrel-vm/carrel/proto"
)

// Role is how much an identity may do.
type Role string

// The roles.
const (
	Admin Role = "admin"
	// Controller may see one session's screen and use its keyboard and pointer.
	Controller Role = "control"
	// Watcher may see one session's screen.
	Watcher Role = "watch"
)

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
}

// Keys check credentials.
type Keys struct {
	token   [sha256.Size]byte
	linkKey []byte
}

// Load reads the secrets in a state folder, making them on the first start.
func Load(home string) (*Keys, error) {
	token, err := secret(filepath.Join(home, "token"), "carrel_")
	if err != nil {
		return nil, err
	}
	linkKey, err := secret(filepath.Join(home, "link-key"), "")
	return &Keys{sha256.Sum256([]byte(token)), []byte(linkKey)}, err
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

func (k *Keys) sign(claim string) string {
	mac := hmac.New(sha256.New, k.linkKey)
	mac.Write([]byte(claim))
	return base64.RawURLEncoding.EncodeToString(mac.Sum(nil))
}

// SignLink makes the credential of a link.
func (k *Keys) SignLink(session string, role Role, expires time.Time) string {
	claim := fmt.Sprintf("%s.%s.%d.%s", session, role, expires.Unix(), strings.ToLower(rand.Text()[:8]))
	return claim + "." + k.sign(claim)
}

// Link checks the credential of a link.
func (k *Keys) Link(credential string, now time.Time) (Identity, error) {
	parts := strings.Split(credential, ".")
	if len(parts) != 5 || !hmac.Equal([]byte(parts[4]), []byte(k.sign(strings.Join(parts[:4], ".")))) {
		return Identity{}, proto.Errorf(proto.Unauthorized, "the link is not one that this server signed; carrel view makes one")
	}
	seconds, _ := strconv.ParseInt(parts[2], 10, 64) // We wrote it.
	who := Identity{Name: "link:" + parts[3], Role: Role(parts[1]), Session: parts[0], Expires: time.Unix(seconds, 0)}
	if !now.Before(who.Expires) {
		return Identity{}, ErrExpired
	}
	return who, nil
}

// ErrExpired is the error for a link whose time has passed.
var ErrExpired = proto.Errorf(proto.Unauthorized, "the link has expired; carrel view makes a new one")

package identity

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/carrel-vm/carrel/desktop/storage/database"
	"github.com/carrel-vm/carrel/proto"
)

// LongestLink is the most that a link lasts.
const LongestLink = 30 * 24 * time.Hour

// ErrRevoked is for a link that was good once.
var ErrRevoked = proto.Errorf(proto.Unauthorized, "the link has been revoked")

// link is what is known of one that has not expired.
type link struct {
	session string
	role    Role
	expires time.Time
	maker   Grant
	makers  []string
	// life ends when it is revoked, or the token or the sign-in that made it is.
	life   context.Context
	revoke context.CancelFunc
}

// newLink is called with mu held.
func (l *Links) newLink(session string, role Role, expires time.Time, maker Grant) *link {
	makers, makersLife := l.tokens.lineage(maker)
	if maker.SignIn != "" {
		makers, makersLife = append([]string{linkPrefix + maker.SignIn}, makers...), ended()
		if signIn := l.known[maker.SignIn]; signIn != nil {
			makersLife = signIn.life
		}
	}
	made := &link{session: session, role: role, expires: expires, maker: maker, makers: makers}
	made.life, made.revoke = context.WithCancel(makersLife)
	return made
}

func (l *link) identity(id string) Identity {
	return Identity{
		Name: linkPrefix + id, Grant: l.maker, Role: l.role, Session: l.session, Expires: l.expires,
		Makers: l.makers, lives: []context.Context{l.life},
	}
}

// Links signs, checks and revokes links.
type Links struct {
	key    []byte
	db     *database.DB
	tokens *Tokens

	mu    sync.Mutex
	known map[string]*link
	// sweepAt is how many may be known before the expired are dropped.
	sweepAt int
}

func (l *Links) load(ctx context.Context) error {
	// Sign-ins have no session, and so come before the links that they made.
	rows, err := l.db.QueryContext(ctx, "SELECT id, session, role, expires_at, revoked, maker FROM links ORDER BY session")
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		var id, session, role string
		var expires int64
		var revoked bool
		var stored []byte
		var maker Grant
		err = rows.Scan(&id, &session, &role, &expires, &revoked, &stored)
		if stored == nil {
			maker = adminGrant
		} else if err == nil {
			err = json.Unmarshal(stored, &maker)
		}
		if err != nil {
			return err
		}
		l.known[id] = l.newLink(session, Role(role), time.Unix(expires, 0), maker)
		if revoked {
			l.known[id].revoke()
		}
	}
	return rows.Err()
}

// keep takes no context: what is decided here must be stored whether or not the caller stays.
func (l *Links) keep(id string, found *link) error {
	l.known[id] = found
	if len(l.known) > l.sweepAt {
		for id, old := range l.known {
			if time.Now().After(old.expires) {
				old.revoke()
				delete(l.known, id)
			}
		}
		l.sweepAt = 2*len(l.known) + 100
		_, _ = l.db.Exec("DELETE FROM links WHERE expires_at < ?", time.Now().Unix()) // They do no harm until the next time.
	}
	maker, _ := json.Marshal(found.maker) // Its fields are plain.
	revoked := found.life.Err() != nil
	_, err := l.db.Exec("INSERT OR REPLACE INTO links VALUES (?, ?, ?, ?, ?, ?)",
		id, found.session, string(found.role), found.expires.Unix(), revoked, string(maker))
	return database.Explain(err)
}

func (l *Links) sign(claim string) string {
	mac := hmac.New(sha256.New, l.key)
	mac.Write([]byte(claim))
	return base64.RawURLEncoding.EncodeToString(mac.Sum(nil))
}

// boundMark ends each link's id. It has a fleet's nodes that are yet to be upgraded wait for the link's record too.
const boundMark = "0"

// Issue makes a link, and returns its id and its credential. session is empty for the roles that have them all.
func (l *Links) Issue(session string, role Role, expires time.Time, maker Grant) (id, credential string, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	id = strings.ToLower(rand.Text()[:10]) + boundMark
	made := l.newLink(session, role, expires, maker)
	return id, l.credentialOf(id, made), l.keep(id, made)
}

func (l *Links) credentialOf(id string, of *link) string {
	claim := fmt.Sprintf("%s.%s.%d.%s", of.session, of.role, of.expires.Unix(), id)
	return claim + "." + l.sign(claim)
}

// PublicCredential is that of a session's good link with the role Public, or "" if it has none.
func (l *Links) PublicCredential(session string) string {
	l.mu.Lock()
	defer l.mu.Unlock()
	for id, found := range l.known {
		if found.role == Public && found.session == session && found.identity(id).Lapsed() == nil {
			return l.credentialOf(id, found)
		}
	}
	return ""
}

// Check checks a link's credential.
func (l *Links) Check(credential string) (Identity, error) {
	parts := strings.Split(credential, ".")
	if len(parts) != 5 || !hmac.Equal([]byte(parts[4]), []byte(l.sign(strings.Join(parts[:4], ".")))) {
		return Identity{}, proto.Errorf(proto.Unauthorized,
			"the link is not one that this server signed; carrel view makes one")
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	id := parts[3]
	if found := l.known[id]; found != nil {
		who := found.identity(id)
		return who, who.Lapsed()
	}
	seconds, _ := strconv.ParseInt(parts[2], 10, 64) // We wrote it.
	if err := (Identity{Role: Role(parts[1]), Expires: time.Unix(seconds, 0)}).Lapsed(); err != nil {
		return Identity{}, err
	}
	// Only the record says who made a link, and for which tenant.
	return Identity{}, proto.Errorf(proto.Unauthorized,
		"this server has no record of the link; if it is new, try again in a moment")
}

// EndsWith reports whether a person in the journal would lose their link if Revoke were given a session and an id,
// or, with no id, if RevokeAll were given the session and a tenant.
func (l *Links) EndsWith(person, session, id, tenant string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	own, isLink := linkOf(person)
	for isLink && l.known[own] != nil {
		found := l.known[own]
		chosen := own == strings.TrimPrefix(id, linkPrefix) || id == "" && found.madeIn(tenant)
		if chosen && found.session == session {
			return true
		}
		own = found.maker.SignIn
	}
	return false
}

// SignedInAs is the actor whose token made the sign-in that a person uses, or "" if they use none.
func (l *Links) SignedInAs(person string) string {
	l.mu.Lock()
	defer l.mu.Unlock()
	if id, isLink := linkOf(person); isLink && l.known[id] != nil && l.known[id].role == SignedIn {
		return l.known[id].maker.Actor
	}
	return ""
}

func (l *link) madeIn(tenant string) bool {
	return tenant == proto.EveryTenant || tenant == l.maker.Tenant
}

func (l *Links) isGood(id string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	found := l.known[id]
	return found != nil && found.identity(id).Lapsed() == nil
}

// Of lists a session's links that are still good.
func (l *Links) Of(session string) []proto.IssuedLink {
	l.mu.Lock()
	defer l.mu.Unlock()
	list := []proto.IssuedLink{}
	for id, found := range l.known {
		if found.session == session && found.identity(id).Lapsed() == nil {
			list = append(list, proto.IssuedLink{ID: id, Access: found.role.Access(), ExpiresAt: found.expires.UTC()})
		}
	}
	slices.SortFunc(list, func(a, b proto.IssuedLink) int {
		return cmp.Or(a.ExpiresAt.Compare(b.ExpiresAt), cmp.Compare(a.ID, b.ID))
	})
	return list
}

// Revoke ends one of a session's links, by its id or its name. Only one caller succeeds.
func (l *Links) Revoke(ctx context.Context, session, name string) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	id := strings.TrimPrefix(name, linkPrefix)
	found := l.known[id]
	if found == nil || found.session != session || found.life.Err() != nil {
		return proto.Errorf(proto.NotFound, "link %s not found", proto.Quote(id))
	}
	found.revoke()
	return cmp.Or(l.keep(id, found), l.db.Sync(context.WithoutCancel(ctx)))
}

// RevokeAll ends all of a session's links that were made in a tenant, which may be proto.EveryTenant.
func (l *Links) RevokeAll(ctx context.Context, session, tenant string) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	var err error
	for id, found := range l.known {
		if found.session == session && found.life.Err() == nil && found.madeIn(tenant) {
			found.revoke()
			err = cmp.Or(err, l.keep(id, found))
		}
	}
	return cmp.Or(err, l.db.Sync(context.WithoutCancel(ctx)))
}

package identity

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/carrel-vm/carrel/desktop/store"
	"github.com/carrel-vm/carrel/proto"
)

const (
	// LongestLink is the most that a link lasts.
	LongestLink = 30 * 24 * time.Hour
	linkPrefix  = "link:"
)

// The errors for a link that was good once.
var (
	ErrExpired = proto.Errorf(proto.Unauthorized, "the link has expired; carrel view makes a new one")
	ErrRevoked = proto.Errorf(proto.Unauthorized, "the link has been revoked")
)

// link is what is known of one that has not expired.
type link struct {
	session string
	role    Role
	expires time.Time
	// life ends when it is revoked.
	life   context.Context
	revoke context.CancelFunc
}

func newLink(session string, role Role, expires time.Time) *link {
	l := &link{session: session, role: role, expires: expires}
	l.life, l.revoke = context.WithCancel(context.Background())
	return l
}

func (l *link) identity(id string) Identity {
	return Identity{Name: linkPrefix + id, Role: l.role, Session: l.session, Expires: l.expires, life: l.life}
}

// Links signs, checks and revokes links.
type Links struct {
	key []byte
	db  *store.DB

	mu    sync.Mutex
	known map[string]*link
	// sweepAt is how many may be known before the expired are dropped.
	sweepAt int
}

func (l *Links) load(ctx context.Context) error {
	rows, err := l.db.QueryContext(ctx, "SELECT id, session, role, expires_at, revoked FROM links")
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		var id, session, role string
		var expires int64
		var revoked bool
		if err := rows.Scan(&id, &session, &role, &expires, &revoked); err != nil {
			return err
		}
		if l.known[id] = newLink(session, Role(role), time.Unix(expires, 0)); revoked {
			l.known[id].revoke()
		}
	}
	return rows.Err()
}

// keep takes no context: what is decided here must be stored whether or not the caller stays.
func (l *Links) keep(id string, found *link) error {
	if l.known[id] = found; len(l.known) > l.sweepAt {
		maps.DeleteFunc(l.known, func(_ string, old *link) bool { return time.Now().After(old.expires) })
		l.sweepAt = 2*len(l.known) + 100
		_, _ = l.db.Exec("DELETE FROM links WHERE expires_at < ?", time.Now().Unix()) // They do no harm until the next time.
	}
	_, err := l.db.Exec("INSERT OR REPLACE INTO links VALUES (?, ?, ?, ?, ?)", id, found.session, string(found.role), found.expires.Unix(), found.life.Err() != nil)
	return store.Explain(err)
}

func (l *Links) sign(claim string) string {
	mac := hmac.New(sha256.New, l.key)
	mac.Write([]byte(claim))
	return base64.RawURLEncoding.EncodeToString(mac.Sum(nil))
}

// Issue makes a link, and returns its id and its credential. session is empty for the roles that have them all.
func (l *Links) Issue(session string, role Role, expires time.Time) (id, credential string, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	id = strings.ToLower(rand.Text()[:10])
	claim := fmt.Sprintf("%s.%s.%d.%s", session, role, expires.Unix(), id)
	return id, claim + "." + l.sign(claim), l.keep(id, newLink(session, role, expires))
}

// Check checks a link's credential.
func (l *Links) Check(credential string) (Identity, error) {
	parts := strings.Split(credential, ".")
	if len(parts) != 5 || !hmac.Equal([]byte(parts[4]), []byte(l.sign(strings.Join(parts[:4], ".")))) {
		return Identity{}, proto.Errorf(proto.Unauthorized, "the link is not one that this server signed; carrel view makes one")
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	session, id := parts[0], parts[3]
	found := l.known[id]
	// It has expired, or was signed before links were stored.
	if found == nil {
		seconds, _ := strconv.ParseInt(parts[2], 10, 64) // We wrote it.
		if found = newLink(session, Role(parts[1]), time.Unix(seconds, 0)); l.known["*"+session] != nil {
			found.revoke()
		} else if time.Now().Before(found.expires) {
			_ = l.keep(id, found) // If it cannot be stored, it is found again in the same way.
		}
	}
	who := found.identity(id)
	return who, who.Lapsed()
}

// Named finds a link's identity by its name, if it is still good.
func (l *Links) Named(name string) (who Identity, ok bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	id := strings.TrimPrefix(name, linkPrefix)
	if found := l.known[id]; found != nil {
		who = found.identity(id)
		return who, who.Lapsed() == nil
	}
	return who, false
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

// RevokeAll ends all of a session's links.
func (l *Links) RevokeAll(ctx context.Context, session string) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.known["*"+session] = newLink(session, "", time.Now().Add(LongestLink+time.Minute))
	var err error
	for id, found := range l.known {
		if found.session == session && found.life.Err() == nil {
			found.revoke()
			err = cmp.Or(err, l.keep(id, found))
		}
	}
	return cmp.Or(err, l.db.Sync(context.WithoutCancel(ctx)))
}

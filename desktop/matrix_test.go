package desktop

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/desktop/auth"
	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/desktop/journal"
	"github.com/carrel-vm/carrel/proto"
)

// This file states what each operation, door and kind of credential should come to, apart from the tables that the
// server goes by. A new operation or door fails the test until it is listed here.

// audience is who may still do an operation during a freeze, or during someone else's takeover.
type audience int

const (
	nobody audience = iota
	people
	// overseers may thaw a session, and take it back from a person.
	overseers
	everybody
)

type expectedOps struct {
	metered          bool
	frozen, takeover audience
	names            string
}

const (
	pointerOps = "move click button_down button_up drag scroll type key key_down key_up "
	guestOps   = pointerOps + `focus close resize set_value safety_acknowledge devtools screenshot settle cursor windows
		tree wait_window wait_element clipboard_get clipboard_set exec launch terminal process_list process_attach
		process_signal process_stdin process_resize code interrupt context_create context_list context_restart
		context_delete file_read file_write file_pack file_unpack file_stat file_list file_mkdir file_move
		file_remove file_watch `
	readingOps = `info wait server list journal events usage snapshot_list image_list recording_list
		approval_list policy_get policy_check `
)

var expectedByOp = []expectedOps{
	{true, nobody, nobody, guestOps},
	{false, nobody, nobody, "narrate connect resume reboot restore fork volume_write volume_attach image_save"},
	{false, nobody, everybody, "egress"},
	{false, overseers, overseers, "delete"},
	{false, overseers, everybody, "snapshot_delete"},
	{false, overseers, nobody, "volume_delete recording_delete purge"},
	{false, everybody, people, "watch recording"},
	{false, everybody, nobody, `secret_use create pause snapshot lease volume_read volume_list secret_set
		secret_delete secret_list image_prepare image_build image_step image_export image_remove audit metrics
		node_list node_drain node_undrain`},
	{false, everybody, everybody, readingOps + `secret_give secret_withdraw egress_set preview freeze link links revoke invite sign_in
		sign_out take_over hand_back ask_for_help withdraw_help approve policy_set budget_set usage_reset thaw
		take_back token_create token_list token_revoke token_rotate`},
}

// The operations that each kind of credential has.
const (
	ofSessionTokens = guestOps + `narrate secret_use watch recording egress egress_set connect pause resume reboot
		snapshot restore snapshot_delete delete info wait journal events usage snapshot_list approval_list
		policy_get policy_check ask_for_help withdraw_help `
	ofDefaultTokens = ofSessionTokens + readingOps + `preview create fork freeze lease volume_write volume_attach
		volume_read volume_list volume_delete link links revoke invite sign_in sign_out take_over hand_back
		image_prepare `
	ofViewLinks    = "info watch "
	ofControlLinks = ofViewLinks + pointerOps + `take_over hand_back clipboard_get clipboard_set terminal
		process_stdin process_resize file_read file_write file_list file_pack journal snapshot_list recording
		approval_list approve freeze `
	ofManageLinks = ofControlLinks + "pause resume reboot snapshot restore fork thaw "
	ofSignIns     = ofManageLinks + "sign_out server list recording_list image_list create delete link links revoke egress_set "
)

// expectedByDoor has the kinds of credential that each door takes.
var expectedByDoor = map[string]string{
	"http": "token link", "socket": "token link", "viewer": "token link", "vnc": "token link",
	"mcp": "token", "e2b": "token", "osworld": "token", "preview": "preview", "gateway": "", "server": "",
}

// holder is a credential, and what is expected of it.
type holder struct {
	name, kind string
	credential auth.Credential
	has        ops.Set
	person     bool
	// ofSession marks a token for the session alone, and ofIntern whatever comes from agent:intern.
	ofSession, ofIntern bool
}

func words(text string) ops.Set { return strings.Fields(text) }

// holdersFrom makes every kind of credential that a token can, each with the part of its rights that the token has.
func (f *fixture) holdersFrom(maker holder) (made []holder) {
	c := f.as(maker.credential)
	h := f.handle(c)
	add := func(name, kind string, credential auth.Credential, has string, person bool) {
		made = append(made, holder{
			name: maker.name + "'s " + name, kind: kind, credential: credential, has: words(has).Within(maker.has),
			person: person, ofSession: kind == "token", ofIntern: maker.ofIntern,
		})
	}
	makesPeople := maker.person || maker.name == "admin"
	add("view link", "link", f.link(c, proto.AccessView), ofViewLinks, makesPeople)
	add("control link", "link", f.link(c, proto.AccessControl), ofControlLinks, makesPeople)
	add("manage link", "link", f.link(c, proto.AccessManage), ofManageLinks, makesPeople)
	add("invitation", "link", f.signed(c.Invite(f.ctx)), "sign_in", makesPeople)
	signIn := f.signed(c.SignIn(f.ctx))
	add("sign-in", "link", signIn, ofSignIns, makesPeople)
	add("sign-in's link", "link", f.link(f.as(signIn), proto.AccessControl), ofControlLinks, makesPeople)
	add("preview", "preview", f.signed(h.Preview(f.ctx, proto.CreatePreview{Port: 80})), "connect", makesPeople)
	return made
}

func (f *fixture) everyKindOfCredential() []holder {
	token := func(by *Caller, request proto.CreateToken) auth.Credential {
		return auth.Credential{Text: f.token(by, request).Token}
	}
	all, usual := ops.Set{ops.All}, words(ofDefaultTokens)
	admin := holder{name: "admin", kind: "token", credential: f.adminToken(), has: all}
	agent := holder{name: "agent", kind: "token", credential: token(f.admin, proto.CreateToken{Name: "agent"}), has: usual}
	person := holder{
		name:       "person",
		kind:       "token",
		credential: token(f.admin, proto.CreateToken{Name: "ada", Person: true}),
		has:        usual,
		person:     true,
	}
	intern := holder{
		name:       "intern",
		kind:       "token",
		credential: token(f.admin, proto.CreateToken{Name: "intern", Scopes: all}),
		has:        all,
		ofIntern:   true,
	}
	byIntern := f.as(intern.credential)
	own, err := f.handle(byIntern).RotateToken(f.ctx)
	require.NoError(f.t, err)
	holders := []holder{
		admin, agent, person, intern,
		{
			name:       "reader",
			kind:       "token",
			credential: token(f.admin, proto.CreateToken{Name: "reader", Scopes: []string{"read"}}),
			has:        words(readingOps),
		},
		{
			name:       "one session's",
			kind:       "token",
			credential: token(f.admin, proto.CreateToken{Name: "one", Session: keptID}),
			has:        words(ofSessionTokens),
			ofSession:  true,
		},
		{
			name:       "the session's own",
			kind:       "token",
			credential: auth.Credential{Text: own.Token},
			has:        words(ofSessionTokens),
			ofSession:  true,
			ofIntern:   true,
		},
		{
			name:       "intern's agent",
			kind:       "token",
			credential: token(byIntern, proto.CreateToken{Name: "other"}),
			has:        usual,
			ofIntern:   true,
		},
		{
			name:       "intern's person",
			kind:       "token",
			credential: token(byIntern, proto.CreateToken{Name: "bob", Person: true}),
			has:        usual,
			ofIntern:   true,
		},
	}
	for _, maker := range []holder{admin, agent, person, intern} {
		holders = append(holders, f.holdersFrom(maker)...)
	}
	return holders
}

// situation is what holds for the session.
type situation struct{ frozen, takenOver, internDenied bool }

func (s situation) expect(who holder, op *ops.Op, expected expectedOps) proto.Code {
	includes := func(a audience, oversight string) bool {
		return a == everybody || a == people && who.person || a == overseers && who.has.Has(oversight)
	}
	switch {
	case !who.has.Has(op.Name), s.internDenied && who.ofIntern:
		return proto.Denied
	case s.frozen && (expected.frozen == nobody || who.ofSession && !words(readingOps).Has(op.Name)):
		return proto.Frozen
	case s.takenOver && !includes(expected.takeover, "take_back"):
		return proto.HumanInControl
	case s.frozen && !includes(expected.frozen, "thaw"):
		return proto.Frozen
	}
	return ""
}

func (f *fixture) bringAbout(s situation, person *Handle) {
	admin := f.handle(f.admin)
	require.NoError(f.t, admin.Thaw(f.ctx))
	require.NoError(f.t, admin.HandBack(f.ctx, true))
	f.setTenantPolicy("")
	if s.takenOver {
		require.NoError(f.t, person.TakeOver(f.ctx))
	}
	if s.frozen {
		require.NoError(f.t, admin.Freeze(f.ctx))
	}
	if s.internDenied {
		f.setTenantPolicy(`rules: [{deny: all, actors: ["agent:intern"]}]`)
	}
}

func expectationOf(t *testing.T, op *ops.Op) expectedOps {
	i := slices.IndexFunc(expectedByOp, func(e expectedOps) bool { return slices.Contains(words(e.names), op.Name) })
	require.NotEqual(t, -1, i, "say in expectedByOp what %s should come to", op)
	return expectedByOp[i]
}

// arrival is a credential that has come through a door.
type arrival struct {
	holder
	handle *Handle
}

func (a arrival) String() string { return a.name + " by " + a.handle.auth.Door.String() }

// throughEveryDoor checks which doors take which credentials, and returns those that got in.
func (f *fixture) throughEveryDoor(holders []holder) (arrivals []arrival) {
	session := f.handle(f.admin).session
	for _, door := range auth.Doors() {
		takes, listed := expectedByDoor[door.String()]
		require.True(f.t, listed, "say in expectedByDoor what the door %s takes", door.String())
		for _, who := range holders {
			c, err := f.svc.Authenticate(f.ctx, door, who.credential)
			require.Equal(f.t, slices.Contains(words(takes), who.kind), err == nil, "%s by %s: %v", who.name, door.String(), err)
			if err == nil {
				arrivals = append(arrivals, arrival{who, c.handle(session)})
			}
		}
	}
	return arrivals
}

func callersOps() []*ops.Op {
	return slices.DeleteFunc(ops.Table(), func(op *ops.Op) bool { return op.Group == "" })
}

func TestEveryOperationByEveryDoorAndCredentialInEverySituation(t *testing.T) {
	f := newFixture(t)
	arrivals := f.throughEveryDoor(f.everyKindOfCredential())
	person := f.handle(f.as(f.link(f.admin, proto.AccessControl)))
	for bits := range 8 {
		now := situation{frozen: bits&1 != 0, takenOver: bits&2 != 0, internDenied: bits&4 != 0}
		f.bringAbout(now, person)
		for _, op := range callersOps() {
			expected := expectationOf(t, op)
			for _, a := range arrivals {
				_, err := a.handle.auth.Evaluate(a.handle.request(op, nil))
				if want := now.expect(a.holder, op, expected); proto.CodeOf(err) != want {
					t.Fatalf("%s of %v, with %+v: want %q, and got %v", op, a, now, want, err)
				}
			}
		}
	}
}

func TestWhoeverHasTakenOverKeepsAllThatTheyHad(t *testing.T) {
	f := newFixture(t)
	for _, who := range f.everyKindOfCredential() {
		if who.kind == "preview" {
			continue
		}
		h := f.as(who.credential).handle(f.handle(f.admin).session)
		err := h.TakeOver(f.ctx)
		isForPeople := who.kind == "link" || strings.HasSuffix(who.name, "person")
		require.Equal(t, isForPeople && who.has.Has("take_over"), err == nil, "%s: %v", who.name, err)
		if err != nil {
			continue
		}
		for _, op := range callersOps() {
			require.Equal(t, who.has.Has(op.Name), h.auth.IsAllowed(h.request(op, nil)), "%s of %s", op, who.name)
		}
		require.NoError(t, h.HandBack(f.ctx, false))
	}
}

func TestAllButPeopleAreBudgetedAndJournalledAtEveryDoor(t *testing.T) {
	f := newFixture(t)
	for _, a := range f.throughEveryDoor(f.everyKindOfCredential()) {
		h, meter := a.handle, a.handle.subject().Account.Own
		for _, op := range callersOps() {
			before := meter.Used().Actions
			require.NoError(t, h.auth.Charge(h.request(op, nil)))
			require.Equal(t, expectationOf(t, op).metered && !a.person, meter.Used().Actions > before, "%s of %v", op, a)
		}
		if !a.has.Has("key") {
			continue
		}
		require.NoError(t, h.auth.Run(f.ctx, h.auth.ActionRequest(h.subject(), proto.Action{Type: "key", Key: "x"}), nothing))
		page, err := f.admin.Journal(f.ctx, keptID, journal.Query{Last: 1})
		require.NoError(t, err)
		entry := page.Entries[0]
		require.Equal(t, fmt.Sprint(h.auth.Who.Name, h.auth.Door.String()), fmt.Sprint(entry.Actor, entry.Door))
		require.Equal(t, !a.person, entry.Args["key"] == "x", "the key of %v is in the journal", a)
		require.Equal(t, !a.person, auth.IsAgentsInput(entry), "the key of %v is a step", a)
	}
}

package desktop

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/desktop/auth"
	"github.com/carrel-vm/carrel/desktop/auth/identity"
	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/desktop/auth/policy"
	"github.com/carrel-vm/carrel/desktop/journal"
	"github.com/carrel-vm/carrel/desktop/journal/idempotency"
	"github.com/carrel-vm/carrel/images"
	"github.com/carrel-vm/carrel/proto"
)

// keptID is the fixture's session, which is paused and has the snapshot "first".
const keptID = "00112233aabbccdd"

// fixture is a server with one session, and no VM.
type fixture struct {
	t     *testing.T
	ctx   context.Context
	svc   *Service
	admin *Caller
}

func newFixture(t *testing.T) *fixture {
	home := t.TempDir()
	require.NoError(t, os.CopyFS(home, os.DirFS("testdata/released")))
	svc := open(t, home)
	return &fixture{t, t.Context(), svc, adminOf(t, svc)}
}

func (f *fixture) adminToken() auth.Credential {
	token, err := os.ReadFile(filepath.Join(f.svc.Config.Home, identity.TokenFile))
	require.NoError(f.t, err)
	return auth.Credential{Text: strings.TrimSpace(string(token))}
}

func (f *fixture) as(credential auth.Credential) *Caller {
	f.t.Helper()
	c, err := f.svc.Authenticate(f.ctx, auth.DoorHTTP, credential)
	require.NoError(f.t, err)
	return c
}

func (f *fixture) handle(c *Caller) *Handle {
	f.t.Helper()
	h, err := c.Session(f.ctx, keptID)
	require.NoError(f.t, err)
	return h
}

func (f *fixture) token(by *Caller, request proto.CreateToken) proto.Token {
	f.t.Helper()
	token, err := by.CreateToken(f.ctx, request)
	require.NoError(f.t, err)
	return token
}

// agent has a token from the administrator, with the default scopes unless some are given.
func (f *fixture) agent(name string, scopes ...string) *Caller {
	return f.as(auth.Credential{Text: f.token(f.admin, proto.CreateToken{Name: name, Scopes: scopes}).Token})
}

func (f *fixture) signed(link SignedLink, err error) auth.Credential {
	f.t.Helper()
	require.NoError(f.t, err)
	return auth.Credential{Text: link.Text, IsLink: true}
}

func (f *fixture) link(by *Caller, access proto.LinkAccess) auth.Credential {
	return f.signed(f.handle(by).Link(f.ctx, proto.CreateLink{Access: access}))
}

func (f *fixture) setTenantPolicy(text proto.PolicyText) {
	require.NoError(f.t, f.admin.SetScopePolicy(f.ctx, false, proto.Policy{Policy: &text}))
}

func (f *fixture) setSessionPolicy(text proto.PolicyText) {
	require.NoError(f.t, f.handle(f.admin).SetPolicy(f.ctx, proto.Policy{Policy: &text}))
}

// neighbour adds another paused session, with no policy or budget.
func (f *fixture) neighbour() string {
	rec := f.handle(f.admin).session.Record()
	rec.ID, rec.Name, rec.Access, rec.Frozen = "ffeeddccbbaa9988", "", proto.Access{}, false
	_, err := f.svc.core.Stores.Keys.Enrol(rec.Tenant, rec.ID, nil)
	require.NoError(f.t, err)
	f.svc.core.Sessions.Add(f.svc.core.Sessions.Reopen(rec, nil))
	return rec.ID
}

func (f *fixture) restore(c *Caller, id string) error {
	h, err := c.Session(f.ctx, id)
	require.NoError(f.t, err)
	return h.Restore(f.ctx, proto.Restore{Snapshot: "first"})
}

func (f *fixture) refused(err error, code proto.Code, mentions string) {
	f.t.Helper()
	require.ErrorContains(f.t, err, mentions)
	require.Equal(f.t, code, proto.CodeOf(err), "%v", err)
}

func nothing() error { return nil }

func failure[T any](_ T, err error) error { return err }

func TestAFrozenSessionsSnapshotsRunNowhereAndStay(t *testing.T) {
	f := newFixture(t)
	agent, other := f.agent("agent"), f.neighbour()
	require.NoError(t, f.handle(agent).Freeze(f.ctx))
	for _, c := range []*Caller{agent, f.admin} {
		f.refused(failure(c.Create(f.ctx, proto.CreateSession{Snapshot: "first"})), proto.Frozen, keptID)
		f.refused(failure(c.ForkSnapshot(f.ctx, "first", proto.Fork{})), proto.Frozen, keptID)
		f.refused(f.restore(c, other), proto.Frozen, keptID)
	}
	eraser := f.agent("eraser", "erasure", "lifecycle", "read")
	f.refused(f.handle(agent).Delete(f.ctx), proto.Frozen, "may thaw")
	f.refused(agent.DeleteSnapshot(f.ctx, "first"), proto.Frozen, "may thaw")
	f.refused(f.handle(agent).SetLease(f.ctx, 1, proto.LeaseDelete), proto.Frozen, "may thaw")
	f.refused(failure(eraser.Purge(f.ctx, proto.Purge{Session: keptID})), proto.Frozen, "may thaw")
	f.refused(failure(eraser.Purge(f.ctx, proto.Purge{Labels: []string{"a=b"}})), proto.Frozen, "may thaw")

	keeper := f.agent("keeper", "lifecycle", "thaw")
	f.setTenantPolicy(`rules: [{deny: thaw, actors: ["agent:keeper"]}]`)
	f.refused(keeper.DeleteSnapshot(f.ctx, "first"), proto.Frozen, "may thaw")
	f.setTenantPolicy("")
	require.NoError(t, keeper.DeleteSnapshot(f.ctx, "first"))
	require.NoError(t, f.handle(keeper).Delete(f.ctx))
}

func TestASnapshotKeepsItsSessionsPolicyAndBudget(t *testing.T) {
	f := newFixture(t)
	const rules = "rules: [{deny: files}]"
	agent, other, limit := f.agent("agent"), f.neighbour(), proto.Budget{Actions: 10, Sessions: 3}
	kept := f.handle(f.admin)
	require.NoError(t, kept.SetBudget(f.ctx, limit))
	f.refused(f.restore(agent, other), proto.Denied, "budget_set")
	f.setSessionPolicy(rules)
	f.refused(f.restore(agent, other), proto.Denied, "policy_set")
	require.NoError(t, kept.auth.Charge(kept.request(ops.Click, nil)))

	for mentions, asked := range map[string]proto.Access{
		"policy_set": {Policy: "default: allow"},
		"budget_set": {Budget: &proto.Budget{}},
		"looser":     {Budget: &proto.Budget{Actions: 11, Sessions: 3}},
	} {
		f.refused(failure(agent.Create(f.ctx, proto.CreateSession{Snapshot: "first", Access: asked})), proto.Denied, mentions)
		f.refused(failure(agent.ForkSnapshot(f.ctx, "first", proto.Fork{Access: asked})), proto.Denied, mentions)
	}

	saved, err := kept.Snapshot(f.ctx, proto.CreateSnapshot{})
	require.NoError(t, err)
	entry, err := f.admin.findSnapshot(f.ctx, saved.ID, "")
	require.NoError(t, err)
	given := func(c *Caller, asked proto.Access) []any {
		terms, err := c.auth.TermsFor(entry.Manifest, asked)
		require.NoError(t, err)
		require.NoError(t, terms.Refusal)
		granted, err := f.svc.core.checkAccess(proto.DefaultTenant, terms.Access, nil)
		require.NoError(t, err)
		return []any{string(granted.policy.Text()), granted.budget, terms.Used.Actions, terms.Family}
	}
	check := func() {
		tighter := &proto.Budget{Actions: 5, Sessions: 3, MemoryMB: 512}
		require.Equal(t, []any{rules, &limit, int64(1), keptID}, given(agent, proto.Access{}))
		require.Equal(t, []any{rules, &limit, int64(1), keptID}, given(f.admin, proto.Access{}))
		require.Equal(t, []any{rules, tighter, int64(1), keptID}, given(agent, proto.Access{Policy: rules, Budget: tighter}))
		require.Equal(t, []any{"default: allow", (*proto.Budget)(nil), int64(0), ""},
			given(f.admin, proto.Access{Policy: "default: allow", Budget: &proto.Budget{}}))
	}
	check()
	require.NoError(t, kept.Delete(f.ctx))
	check()
}

func TestASessionsPolicyHoldsBeforeItIsRegistered(t *testing.T) {
	f := newFixture(t)
	s := f.svc.core.Sessions.NewPending()
	s.Assign(proto.DefaultTenant, "")
	own, err := policy.Parse(`rules: [{deny: exec, commands: ["serve*"]}]`)
	require.NoError(t, err)
	SubjectOf(s.Session).GivePolicy(own)
	_, err = f.svc.core.Stores.Keys.Enrol(s.Tenant(), s.ID(), nil)
	require.NoError(t, err)
	started := f.admin.handle(s.Session).startEntrypoint(f.ctx, images.Image{Entrypoint: []string{"serve", "--all"}})
	f.refused(started, proto.Denied, "the session's policy")
}

func TestRevokingATokenEndsAllThatComesFromIt(t *testing.T) {
	f := newFixture(t)
	first := f.token(f.admin, proto.CreateToken{Name: "first", Scopes: []string{"all"}})
	byFirst := f.as(auth.Credential{Text: first.Token})
	second := auth.Credential{Text: f.token(byFirst, proto.CreateToken{Name: "second", Scopes: []string{"all"}}).Token}
	own, err := f.handle(f.as(second)).RotateToken(f.ctx)
	require.NoError(t, err)
	signIn := f.signed(f.as(f.signed(f.as(second).Invite(f.ctx))).SignIn(f.ctx))
	made := []auth.Credential{
		second,
		{Text: own.Token},
		signIn,
		f.link(f.as(second), proto.AccessView),
		f.link(f.as(signIn), proto.AccessView),
	}
	var underWay []context.Context
	for _, credential := range made {
		ctx, cancel := f.as(credential).auth.Who.While(f.ctx)
		defer cancel(nil)
		underWay = append(underWay, ctx)
	}
	require.NoError(t, f.admin.RevokeToken(f.ctx, first.ID))
	for i, credential := range made {
		require.Equal(t, proto.Unauthorized, proto.CodeOf(failure(f.svc.Authenticate(f.ctx, auth.DoorHTTP, credential))), i)
		<-underWay[i].Done()
	}
	left, err := f.admin.Tokens(f.ctx)
	require.NoError(t, err)
	require.Empty(t, left.Tokens)

	own, err = f.handle(f.admin).RotateToken(f.ctx)
	require.NoError(t, err)
	f.as(auth.Credential{Text: own.Token})
}

func TestALineOfTokensHasALimit(t *testing.T) {
	f := newFixture(t)
	c, request := f.admin, proto.CreateToken{Name: "next", Scopes: []string{"tokens"}}
	for range identity.MaxMakers + 1 {
		c = f.as(auth.Credential{Text: f.token(c, request).Token})
	}
	f.refused(failure(c.CreateToken(f.ctx, request)), proto.Denied, "limit")
}

func TestALinkEndsWithTheSignInThatMadeIt(t *testing.T) {
	f := newFixture(t)
	browser := f.as(f.signed(f.admin.SignIn(f.ctx)))
	link, err := f.handle(browser).Link(f.ctx, proto.CreateLink{TTLSeconds: 7 * 24 * 60 * 60})
	shared := f.signed(link, err)
	require.True(t, link.Expires.Equal(browser.auth.Who.Expires))
	require.NoError(t, browser.SignOut(f.ctx))
	f.refused(failure(f.svc.Authenticate(f.ctx, auth.DoorHTTP, shared)), proto.Unauthorized, "revoked")
}

func TestADefaultTokenCannotEndATakeover(t *testing.T) {
	f := newFixture(t)
	// Default tokens have been stored with the whole group.
	agent := f.handle(f.agent("agent", "people", "lifecycle", "screenshots"))
	signIn := f.signed(f.as(auth.Credential{Text: f.adminToken().Text, Tenant: proto.DefaultTenant}).SignIn(f.ctx))
	credentials := []auth.Credential{
		signIn,
		f.link(f.as(signIn), proto.AccessControl),
		f.link(agent.Caller, proto.AccessControl),
	}
	for _, credential := range credentials {
		person := f.handle(f.as(credential))
		require.NoError(t, person.TakeOver(f.ctx))
		f.refused(agent.HandBack(f.ctx, true), proto.Denied, "take_back")
		f.refused(agent.HandBack(f.ctx, false), proto.HumanInControl, "taken over")
		f.refused(agent.Delete(f.ctx), proto.HumanInControl, "taken over")
		if person.auth.Who.Session != "" {
			f.refused(agent.Revoke(f.ctx, ""), proto.HumanInControl, "take_back")
			f.refused(agent.Revoke(f.ctx, person.auth.Who.Name), proto.HumanInControl, "take_back")
		}
		if person.auth.Who.Actor == identity.AdminName {
			f.refused(agent.SignOut(f.ctx), proto.HumanInControl, "take_back")
		}
		viewer := f.as(f.link(agent.Caller, proto.AccessView))
		require.NoError(t, agent.Revoke(f.ctx, viewer.auth.Who.Name), "any other link can be revoked")
		require.NoError(t, person.auth.Who.Lapsed())
		require.Equal(t, person.auth.Who.Name, agent.Control().Person)
		require.NoError(t, f.handle(f.agent("supervisor", "take_back")).HandBack(f.ctx, true))
	}
	require.NoError(t, agent.SignOut(f.ctx))
}

func TestWhatIsTypedInATakeoverThroughAnAgentsLinkIsCountedAndNotShown(t *testing.T) {
	f := newFixture(t)
	h := f.handle(f.as(f.link(f.agent("agent"), proto.AccessControl)))
	typing := proto.Action{Type: "type", Text: new("password")}
	require.True(t, h.auth.ActionRequest(h.subject(), typing).Typed)
	require.NoError(t, h.TakeOver(f.ctx))
	op := h.auth.ActionRequest(h.subject(), typing)
	require.Equal(t, []any{false, 8}, []any{op.Typed, op.Args["text_length"]})
}

func TestNoOneApprovesThroughACredentialOfTheirOwnMaking(t *testing.T) {
	f := newFixture(t)
	harness := f.agent("harness", "all")
	ada := f.token(harness, proto.CreateToken{Name: "ada", Person: true, Scopes: []string{"all"}}).Token
	made := f.as(auth.Credential{Text: ada})
	f.setTenantPolicy(`rules: [{ask: exec, actors: ["agent:harness"]}, {ask: click}]`)
	for _, c := range []struct {
		asker    *Caller
		op       *ops.Op
		approver *Caller
		may      bool
	}{{harness, ops.Click, made, false}, {made, ops.Exec, harness, false}, {made, ops.Click, harness, true}} {
		h, done := f.handle(c.asker), make(chan error)
		changes, stop := h.session.Subscribe()
		go func() { done <- h.run(f.ctx, c.op, nil, nothing) }()
		<-changes
		stop()
		id, once := h.subject().Pending()[0].ID, proto.Answer{Decision: proto.ApproveOnce}
		if err := c.approver.Answer(f.ctx, id, once); c.may {
			require.NoError(t, err)
		} else {
			f.refused(err, proto.Denied, "someone else")
			require.NoError(t, f.admin.Answer(f.ctx, id, once))
		}
		require.NoError(t, <-done)
	}
}

func TestAStoredAnswerGoesOnlyToWhoeverCouldStillGetIt(t *testing.T) {
	f := newFixture(t)
	runs := 0
	send := func(c *Caller) (*idempotency.Reply, error) {
		return c.Once(f.ctx, f.ctx, "key", nil, func(ctx context.Context) idempotency.Reply {
			h := f.handle(c)
			op := h.request(ops.Exec, nil)
			op.Facts.Command = "cat notes"
			require.NoError(t, h.run(ctx, ops.Click, nil, nothing))
			require.NoError(t, h.auth.Run(ctx, op, func() error { runs++; return nil }))
			return idempotency.Reply{Status: 200, Body: []byte("private")}
		})
	}
	agent := f.agent("twin")
	require.NoError(t, failure(send(agent)))
	f.refused(failure(send(f.agent("twin", "read"))), proto.Denied, "withheld")
	f.refused(failure(send(f.agent("twin", "input", "commands"))), proto.Denied, "first sent")
	boss := f.agent("boss", "all")
	twin := f.token(boss, proto.CreateToken{Name: "twin"}).Token
	f.refused(failure(send(f.as(auth.Credential{Text: twin}))), proto.Denied, "agent:boss")
	policies := []proto.PolicyText{
		`rules: [{deny: exec, commands: ["cat *"]}]`,
		"rules: [{deny: click}]",
		"rules: [{ask: exec}]",
	}
	for _, rules := range policies {
		f.setSessionPolicy(rules)
		f.refused(failure(send(agent)), proto.Denied, "the session's policy")
	}
	denials, err := f.admin.Journal(f.ctx, keptID, journal.Query{Outcome: "denied"})
	require.NoError(t, err)
	require.Len(t, denials.Entries, 6)

	f.setSessionPolicy(`rules: [{deny: exec, commands: ["rm *"]}]`)
	require.NoError(t, f.handle(f.admin).Freeze(f.ctx))
	for _, c := range []*Caller{agent, f.agent("twin")} {
		again, err := send(c)
		require.NoError(t, err)
		require.Equal(t, "private", string(again.Body))
	}
	require.Equal(t, 1, runs)
}

func TestOnlyItsSendersEqualCancelsARequest(t *testing.T) {
	f := newFixture(t)
	agent := f.agent("twin")
	_, err := agent.Once(f.ctx, f.ctx, "key", nil, func(ctx context.Context) idempotency.Reply {
		f.refused(f.agent("twin", "read").CancelRequest(f.ctx, "key"), proto.Denied, "this one does not")
		require.NoError(t, ctx.Err())
		require.NoError(t, agent.CancelRequest(f.ctx, "key"))
		require.Error(t, ctx.Err())
		return idempotency.Reply{Status: 200}
	})
	require.NoError(t, err)
}

func TestARefusalDoesNotTellWhatTheTenantHas(t *testing.T) {
	f := newFixture(t)
	secret := proto.SetSecret{Value: "made up", SecretUse: proto.SecretUse{Hosts: []string{"a.test"}}}
	require.NoError(t, failure(f.admin.SetSecret(f.ctx, "real", secret)))
	f.setTenantPolicy(`rules: [{deny: [create, fork], actors: ["agent:barred"]}]`)
	for _, c := range []*Caller{f.agent("reader", "read"), f.agent("barred")} {
		said := map[string]bool{}
		for _, name := range []string{"real", "absent"} {
			asked := proto.Access{Secrets: []proto.SecretGrant{{Name: name}}}
			for _, err := range []error{
				failure(c.ForkSnapshot(f.ctx, "first", proto.Fork{Access: asked})),
				failure(c.Create(f.ctx, proto.CreateSession{Snapshot: "first", Access: asked})),
			} {
				require.Equal(t, proto.Denied, proto.CodeOf(err), "%v", err)
				said[err.Error()] = true
			}
		}
		require.Len(t, said, 2, "one for each operation")
	}
	f.refused(failure(f.agent("reader", "read").ForkSnapshot(f.ctx, "absent", proto.Fork{})), proto.Denied, "fork")
}

// follow returns once the stream is open. The channel then gets why it ended.
func (f *fixture) follow(c *Caller, session string) <-chan error {
	ended, opened := make(chan error, 1), make(chan struct{}, 1)
	go func() {
		ended <- c.Events(f.ctx, session, "", func(event proto.Event) error {
			if event.Entry == nil && len(opened) == 0 {
				opened <- struct{}{}
			}
			return nil
		})
	}()
	<-opened
	return ended
}

func (f *fixture) followActivity(c *Caller) <-chan error {
	h, ended, opened := f.handle(c), make(chan error, 1), make(chan struct{})
	go func() {
		ended <- h.Activity(f.ctx, func(ctx context.Context, _ <-chan journal.Live) error {
			close(opened)
			<-ctx.Done()
			return context.Cause(ctx)
		})
	}()
	<-opened
	return ended
}

func TestAStreamEndsWhenItsCallerLosesTheRight(t *testing.T) {
	f := newFixture(t)
	agent, viewer := f.agent("agent"), f.as(f.link(f.admin, proto.AccessControl))
	for _, denied := range []proto.PolicyText{"events", "journal", "watch"} {
		activity := f.followActivity(viewer)
		f.setSessionPolicy("rules: [{deny: " + denied + "}]")
		f.refused(<-activity, proto.Denied, "the session's policy")
		f.setSessionPolicy("")
	}
	ofSession, ofTenant := f.follow(agent, keptID), f.follow(agent, "")
	f.setSessionPolicy("rules: [{deny: events}]")
	f.refused(<-ofSession, proto.Denied, "the session's policy")
	noEvents := proto.PolicyText(`rules: [{deny: events, actors: ["agent:*"]}]`)
	require.NoError(t, f.admin.SetScopePolicy(f.ctx, true, proto.Policy{Policy: new(noEvents)}))
	f.refused(<-ofTenant, proto.Denied, "the server's policy")

	f.setSessionPolicy("")
	own, err := f.handle(f.admin).RotateToken(f.ctx)
	require.NoError(t, err)
	ofOwn := f.follow(f.as(auth.Credential{Text: own.Token}), "")
	require.NoError(t, f.handle(f.admin).Delete(f.ctx))
	f.refused(<-ofOwn, proto.NotFound, "deleted")
}

func TestAHeldOperationIsListedOnlyOnceItsWaitIsInTheJournal(t *testing.T) {
	f := newFixture(t)
	f.setTenantPolicy(`rules: [{ask: click}]`)
	h := f.handle(f.agent("harness"))
	done := make(chan error)
	for round := 1; round <= 40; round++ {
		go func() { done <- h.run(f.ctx, ops.Click, nil, nothing) }()
		var list proto.ApprovalList
		for len(list.Approvals) == 0 {
			var err error
			list, err = f.admin.Approvals(f.ctx, keptID)
			require.NoError(t, err)
		}
		var recorded bool
		select {
		case <-h.subject().Pending()[0].Recorded:
			recorded = true
		default:
		}
		require.NoError(t, f.admin.Answer(f.ctx, list.Approvals[0].ID, proto.Answer{Decision: proto.ApproveOnce}))
		require.NoError(t, <-done)
		require.True(t, recorded, "round %d", round)
	}
}

func TestATokenFromBeforeDevToolsStillGetsASessionsTokenWhichLacksThat(t *testing.T) {
	f := newFixture(t)
	scopes := append(words("input screenshots clipboard commands files network previews lifecycle read people"), "token_rotate")
	older := f.as(auth.Credential{Text: f.token(f.admin, proto.CreateToken{Name: "older", Scopes: scopes}).Token})
	own, err := f.handle(older).RotateToken(f.ctx)
	require.NoError(t, err)
	holder := f.as(auth.Credential{Text: own.Token})
	require.Equal(t, []bool{true, true, false}, []bool{holder.May(ops.Exec), holder.May(ops.Narrate), holder.May(ops.DevTools)})
}

func TestNarrationIsTypedTextAndNeverFailsItsBatch(t *testing.T) {
	f := newFixture(t)
	h := f.handle(f.admin)
	narrate := func(policy proto.PolicyText, task string) []map[string]any {
		f.setTenantPolicy(policy)
		require.NoError(t, h.Narrate(f.ctx, proto.Narration{Task: task}))
		page, err := f.admin.Journal(f.ctx, keptID, journal.Query{Ops: []string{"narrate"}})
		require.NoError(t, err)
		var all []map[string]any
		for _, entry := range page.Entries {
			all = append(all, entry.Args)
		}
		return all
	}
	require.Equal(t, []map[string]any{{"kind": "task", "text_length": 3.0}}, narrate("", "one"))
	require.Len(t, narrate("", "one"), 1, "a task is told once")
	require.Equal(t, "one", h.Task())
	require.Empty(t, f.handle(f.as(f.link(f.admin, proto.AccessView))).Task())
	require.Len(t, narrate("default: ask", "two"), 1)
	require.Len(t, narrate("rules: [{deny: input}]", "two"), 1)
	require.Equal(t, "two", narrate("journal: {text: keep}", "two")[1]["text"])
	narrate("journal: {text: omit}", "three")
	require.Empty(t, h.Task())
}

//go:build vm

package e2e

import (
	"encoding/base64"
	"strings"
	"testing"
	"time"

	"github.com/pquerna/otp/totp"
	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/proto"
	carrel "github.com/carrel-vm/carrel/sdk/go"
	"github.com/carrel-vm/carrel/test/rig/probed"
)

func TestCoreASecretIsUsedAndNeverSeen(t *testing.T) {
	t.Parallel()
	const value = "made-up-value-0123456789"
	o := newOutside(t, "")
	sh := func(script string) string { t.Helper(); return shell(t, o.Server, t.TempDir(), script) }
	sh("echo " + value + " | carrel secret set api-key --host A.test")
	require.Regexp(t, `api-key +header +a.test +Authorization`, sh("carrel secret ls"))
	for flags, reason := range map[string]string{
		"--host a.test --header host": "does not pass on",
		"--host http://a.test":        "only over TLS",
		"--totp":                      "base32",
		"":                            "say what it is for",
	} {
		require.Contains(t, sh("! echo "+value+" | carrel secret set bad "+flags), reason)
	}
	for _, flags := range []string{"", "--allow b.test", "--allow a.test:80"} {
		require.Contains(t, sh("! carrel new headless --secret api-key "+flags), "goes only to a.test, over TLS")
	}
	require.Contains(t, sh("! carrel new headless --secret api_key"), `did you mean "api-key"`)
	b := own(t, o.Session(sh("carrel new headless --allow a.test --allow b.test --secret TOKEN=api-key 2>/dev/null")))

	placeholder := b.sh("echo $TOKEN")
	b.sh(`curl -fsS https://a.test -H "Authorization: Bearer $TOKEN" -: -fsS https://a.test -u "me:$TOKEN" -: -fsS https://a.test -H "X-Note: $TOKEN" \
		-: -fsS https://b.test -H "Authorization: $TOKEN" -: -fsS http://a.test -H "Authorization: $TOKEN"`)
	got := func() (values []string) {
		for _, request := range append(o.secure.Take(), o.plain.Take()...) {
			values = append(values, request.Header.Get("Authorization")+request.Header.Get("X-Note"))
		}
		return values
	}
	basic := base64.StdEncoding.EncodeToString([]byte("me:" + value))
	require.Equal(t, []string{"Bearer " + value, "Basic " + basic, placeholder, placeholder, placeholder}, got())
	const echoTwice = `-i https://a.test/echo -H "Authorization: $TOKEN" -D /dev/stderr -o /dev/null -: -s https://a.test/echo -H "Authorization: $TOKEN"`
	masked := strings.Repeat("*", len(value))
	require.Equal(t, 3, strings.Count(b.curl(echoTwice), masked))
	b.curl(`https://a.test/echo -u "me:$TOKEN"`)

	b.snapshot("")
	require.NotEmpty(t, newBurglar(t, o.Server).find(placeholder), "the search finds what the guest does hold")
	require.Empty(t, append(newBurglar(t, o.Server).find(value), newBurglar(t, o.Server).find(basic)...))
	_, _, listed := raw(t, o.Server, "GET", "/v1/secrets", "")
	require.NotContains(t, listed, value)

	got()
	sh("echo rotated-value | carrel secret set api-key --host a.test")
	b.curl(`https://a.test -H "Authorization: $TOKEN"`)
	sh("carrel secret rm api-key")
	b.curl(`https://a.test -H "Authorization: $TOKEN"`)
	require.Equal(t, []string{"rotated-value", placeholder}, got())
}

func TestASecretIsTypedPastTheModelAndTheJournal(t *testing.T) {
	t.Parallel()
	const password, key = "made-up pässword", "JBSWY3DPEHPK3PXP"
	for name, secret := range map[string]proto.SetSecret{
		"password": {Value: password, SecretUse: proto.SecretUse{Kind: proto.SecretText}},
		"other":    {Value: password, SecretUse: proto.SecretUse{Kind: proto.SecretText}},
		"code":     {Value: "otpauth://totp/site?digits=6&secret=" + key, SecretUse: proto.SecretUse{Kind: proto.SecretTOTP}},
		"token":    {Value: password, SecretUse: proto.SecretUse{Hosts: []string{"a.test"}}},
	} {
		must(shared.SetSecret(t.Context(), name, secret))(t)
	}
	b := create(t, shared, proto.CreateSession{Access: proto.Access{
		Egress: allowing(t, `"a.test"`), Secrets: []proto.SecretGrant{{Name: "password"}, {Name: "code"}, {Name: "token"}},
	}})
	probe := b.probe()
	refused(t, errOf(b.Act(b.ctx, carrel.Type("x"), carrel.TypeSecret("token"))), proto.Denied, "never enters the guest")
	refused(t, errOf(b.Act(b.ctx, carrel.TypeSecret("other"))), proto.Denied, "was not given")
	require.Equal(t, password, probed.Text(b.seen(probe, carrel.TypeSecret("password"))))
	before := time.Now()
	code := probed.Text(b.seen(probe, carrel.TypeSecret("code")))
	codes := []string{must(totp.GenerateCode(key, before))(t), must(totp.GenerateCode(key, time.Now()))(t)}
	require.Contains(t, codes, code)
	typed := filter(must(b.Journal(b.ctx))(t), func(e proto.Entry) bool { return e.Op == "type" })
	require.Equal(t, []map[string]any{{"secret": "password"}, {"secret": "code"}},
		[]map[string]any{typed[0].Args, typed[1].Args})

	const placeholder = `"action": "type", "text": "ada {{secret:other}}"`
	require.Contains(t, b.callTool("computer", placeholder), "was not given")
	require.NoError(t, b.GiveSecret(b.ctx, proto.SecretGrant{Name: "other"}))
	require.NotContains(t, b.callTool("computer", placeholder), password)
	require.Equal(t, "ada "+password, probed.Text(b.seen(probe)))
	require.NoError(t, b.WithdrawSecret(b.ctx, "other"))
	refused(t, errOf(b.Act(b.ctx, carrel.TypeSecret("other"))), proto.Denied, "was not given")

	require.NoError(t, b.GiveSecret(b.ctx, proto.SecretGrant{Name: "token", Env: "LATER"}))
	require.Regexp(t, `^carrel_secret_\w+$`, b.sh("echo $LATER $token"))
	holder := shared.WithToken(b.Token).Session(b.ID)
	refused(t, holder.GiveSecret(b.ctx, proto.SecretGrant{Name: "other"}), proto.Denied, "secret_give")
}

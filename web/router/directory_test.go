package router

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/fleet/kube"
)

func TestAGatewayFindsASessionAsItsNodeWould(t *testing.T) {
	var d directory
	d.note(kube.Named("aa11", kube.Session{Tenant: "acme", Name: "work"}))
	d.note(kube.Named("aa22", kube.Session{Tenant: "acme", Name: "bb"}))
	d.note(kube.Named("bb33", kube.Session{Tenant: "other", Name: "work"}))
	acme, admin := kube.Tenancy{Sees: "acme", Makes: "acme"}, kube.Tenancy{Makes: "default"}

	require.Equal(t, []string{"aa11"}, d.find("work", acme))
	require.Equal(t, []string{"aa22"}, d.find("bb", acme), "a name comes before the start of an id")
	require.ElementsMatch(t, []string{"aa11", "aa22"}, d.find("aa", acme))
	require.Empty(t, d.find("bb33", acme))
	require.Equal(t, []string{"bb33"}, d.find("bb", admin))
	require.Empty(t, d.find("work", admin), "a name is looked up in one tenant only")
}

func TestANameStaysWithItsFirstSessionUntilThatGoes(t *testing.T) {
	var d directory
	acme := kube.Tenancy{Sees: "acme", Makes: "acme"}
	for _, id := range []string{"first", "second", "third"} {
		d.note(kube.Named(id, kube.Session{Tenant: "acme", Name: "work"}))
	}
	d.forget("third")
	require.Equal(t, []string{"first"}, d.find("work", acme))
	d.forget("first")
	require.Equal(t, []string{"second"}, d.find("work", acme))
}

func TestNoSpansAreGivenWhileAnObjectLacksItsTime(t *testing.T) {
	var d directory
	dated := kube.Named("dated", kube.Session{})
	dated.SetMadeAt(time.UnixMicro(7))
	d.note(dated)
	d.note(kube.Named("released", kube.Session{}))
	require.Empty(t, d.steps(5, 10))
	d.forget("released")
	require.Equal(t, kube.Steps{5}, d.steps(5, 10))
}

func TestSpansFollowTheSessionsInWhateverOrderTheyAreSeen(t *testing.T) {
	var d directory
	for _, at := range rand.New(rand.NewPCG(1, 0)).Perm(40) {
		o := kube.Named(fmt.Sprint(at+1), kube.Session{})
		d.note(o)
		o.SetMadeAt(time.UnixMicro(int64(at + 1)))
		d.note(o)
		d.note(o)
	}
	require.Equal(t, kube.Steps{5, 15}, d.steps(5, 2))
	d.forget("7")
	d.forget("7")
	require.Equal(t, kube.Steps{5, 16}, d.steps(5, 2))
}

package audit

import (
	"bytes"
	"crypto/ed25519"
	"encoding/json"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/carrel-vm/carrel/proto"
)

var (
	serverKey = ed25519.NewKeyFromSeed(bytes.Repeat([]byte{1}, ed25519.SeedSize))
	otherKey  = ed25519.NewKeyFromSeed(bytes.Repeat([]byte{2}, ed25519.SeedSize))
)

// exportOf makes one session's chain, with a record for each operation. Record n is line n, between two heads.
func exportOf(key ed25519.PrivateKey, ops ...string) []proto.AuditLine {
	head := &proto.AuditHead{Tenant: "acme", Time: time.Unix(1000, 0)}
	lines := []proto.AuditLine{{Head: head}}
	for _, op := range ops {
		head.N++
		record := &proto.AuditRecord{
			Tenant:  head.Tenant,
			N:       head.N,
			Seq:     head.N,
			Time:    time.Unix(head.N, 0),
			Session: "s1",
			Op:      op,
			Content: fmt.Appendf(nil, `{"n":%d}`, head.N),
		}
		record.Digest = Digest(record.Content)
		record.Hash = Hash(head.Hash, record)
		head.Hash = record.Hash
		lines = append(lines, proto.AuditLine{Record: record})
	}
	head.Signed = Sign(key, HeadText(*head))
	return append(lines, proto.AuditLine{Head: head})
}

func encode(t require.TestingT, lines []proto.AuditLine) *bytes.Buffer {
	var export bytes.Buffer
	for _, line := range lines {
		require.NoError(t, json.NewEncoder(&export).Encode(line))
	}
	return &export
}

func requireDamaged(t *testing.T, lines []proto.AuditLine, trust Trust, mentions string) {
	t.Helper()
	_, err := Verify(encode(t, lines), trust)
	require.ErrorContains(t, err, mentions)
	require.Equal(t, proto.Damaged, proto.CodeOf(err))
}

func TestAnUntouchedExportVerifies(t *testing.T) {
	lines := exportOf(serverKey, "create", "exec", "delete")
	chains, err := Verify(encode(t, lines), Trust{Key: lines[0].Head.Key})
	require.NoError(t, err)
	require.Len(t, chains, 1)
	require.EqualValues(t, 3, chains[0].Records)
	require.Equal(t, lines[3].Record.Hash, chains[0].Head.Hash)
}

func TestAnEditToAnyFieldOfARecordIsFoundOnItsLine(t *testing.T) {
	for field, edit := range map[string]func(*proto.AuditRecord){
		"tenant":   func(r *proto.AuditRecord) { r.Tenant = "other" },
		"n":        func(r *proto.AuditRecord) { r.N++ },
		"phase":    func(r *proto.AuditRecord) { r.Phase = proto.PhaseIntent },
		"seq":      func(r *proto.AuditRecord) { r.Seq++ },
		"time":     func(r *proto.AuditRecord) { r.Time = r.Time.Add(time.Nanosecond) },
		"session":  func(r *proto.AuditRecord) { r.Session = "s2" },
		"actor":    func(r *proto.AuditRecord) { r.Actor = "other" },
		"door":     func(r *proto.AuditRecord) { r.Door = "mcp" },
		"op":       func(r *proto.AuditRecord) { r.Op = "info" },
		"decision": func(r *proto.AuditRecord) { r.Decision = proto.EffectDeny },
		"outcome":  func(r *proto.AuditRecord) { r.Outcome = proto.OutcomeOK },
		"duration": func(r *proto.AuditRecord) { r.DurationNS++ },
		"content":  func(r *proto.AuditRecord) { r.Content = []byte(`{}`) },
		"digest":   func(r *proto.AuditRecord) { r.Content, r.Digest = nil, "" },
		"hash":     func(r *proto.AuditRecord) { r.Hash = Digest([]byte("other")) },
		"boundary": func(r *proto.AuditRecord) { r.Session, r.Actor = "s", "1" },
	} {
		t.Run(field, func(t *testing.T) {
			lines := exportOf(serverKey, "create", "exec", "delete")
			edit(lines[2].Record)
			requireDamaged(t, lines, Trust{}, "line 3: ")
		})
	}
}

func TestAnyMissingLineOrCutIsFound(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		lines := exportOf(serverKey, slices.Repeat([]string{"exec"}, rapid.IntRange(0, 5).Draw(t, "records"))...)
		whole := bytes.TrimSpace(encode(t, lines).Bytes())
		cut := rapid.IntRange(0, len(whole)-1).Draw(t, "cut")
		_, err := Verify(bytes.NewReader(whole[:cut]), Trust{})
		require.Equal(t, proto.Damaged, proto.CodeOf(err))

		missing := rapid.IntRange(0, len(lines)-1).Draw(t, "missing")
		_, err = Verify(encode(t, slices.Delete(lines, missing, missing+1)), Trust{})
		require.Equal(t, proto.Damaged, proto.CodeOf(err))
	})
}

func TestRehashedRecordsDoNotLeadToTheSignedHead(t *testing.T) {
	lines := exportOf(serverKey, "create", "exec")
	lines[2] = exportOf(otherKey, "create", "info")[2]
	requireDamaged(t, lines, Trust{}, "do not lead to its signed head")

	lines[3].Head.Hash = lines[2].Record.Hash
	requireDamaged(t, lines, Trust{}, "does not match its signature")
}

func TestOnlyOneKeyMaySign(t *testing.T) {
	ours := exportOf(serverKey, "exec")
	theirs := exportOf(otherKey, "exec")
	requireDamaged(t, theirs, Trust{Key: ours[0].Head.Key}, "is signed by the key")
	requireDamaged(t, slices.Concat(ours, theirs), Trust{}, "is signed by the key")
}

func TestAChainMustPassThroughAnEarlierHead(t *testing.T) {
	trust := Trust{Heads: []proto.AuditHead{*exportOf(serverKey, "create", "exec")[0].Head}}
	_, err := Verify(encode(t, exportOf(serverKey, "create", "exec", "delete")), trust)
	require.NoError(t, err)
	requireDamaged(t, exportOf(serverKey, "create", "info", "delete"), trust, "rewritten since the earlier head")
	requireDamaged(t, exportOf(serverKey, "create"), trust, "had reached record 2")
}

func TestContentMayBeGoneOnlyIfAnErasureFollows(t *testing.T) {
	lines := exportOf(serverKey, "exec", proto.OpErase, "exec")
	lines[1].Record.Content = nil
	chains, err := Verify(encode(t, lines), Trust{})
	require.NoError(t, err)
	require.EqualValues(t, 1, chains[0].Erased)

	lines[3].Record.Content = nil
	requireDamaged(t, lines, Trust{}, `record 3 of tenant "acme" has been edited: its content is gone`)
}

func TestAChainVerifiesFromWhereRetentionLeftIt(t *testing.T) {
	lines := exportOf(serverKey, "create", "exec", "delete")
	head := lines[0].Head
	head.Start = 1
	head.StartHash = lines[1].Record.Hash
	head.Signed = Sign(serverKey, HeadText(*head))
	chains, err := Verify(encode(t, slices.Delete(lines, 1, 2)), Trust{})
	require.NoError(t, err)
	require.EqualValues(t, 2, chains[0].Records)
}

func TestAReceiptsSignatureCoversWhatItSays(t *testing.T) {
	receipt := proto.Receipt{Status: proto.PurgeIncomplete, Tenant: "acme"}
	receipt.Signed = Sign(serverKey, ReceiptText(receipt))
	require.True(t, IsSigned(receipt.Signed, ReceiptText(receipt)))
	require.False(t, IsSigned(proto.Signed{Key: "not a key", Signature: receipt.Signature}, ReceiptText(receipt)))

	receipt.Status = proto.PurgeComplete
	require.False(t, IsSigned(receipt.Signed, ReceiptText(receipt)))
}

func TestAGapIsReportedAndAccountsOnlyForWhatWasSigned(t *testing.T) {
	lines := exportOf(serverKey, "create", "exec")
	lines[1].Record.Content = nil
	gap := &proto.AuditGap{Tenant: "acme", N: 2, Time: time.Unix(2, 0), Erased: []string{"s1"}}
	gap.Signed = Sign(serverKey, GapText(*gap))
	marked := slices.Insert(slices.Clone(lines), 3, proto.AuditLine{Gap: gap})
	chains, err := Verify(encode(t, marked), Trust{})
	require.NoError(t, err)
	require.Equal(t, gap.Signed, chains[0].Gap.Signed)

	requireDamaged(t, slices.Insert(slices.Clone(lines), 2, proto.AuditLine{Gap: gap}), Trust{}, "the gap after record 1")
	gap.Whole = true
	requireDamaged(t, marked, Trust{}, "the gap after record 2")
	gap.Signed = Sign(otherKey, GapText(*gap))
	requireDamaged(t, marked, Trust{}, "the gap after record 2")
	gap.Erased = nil
	gap.Signed = Sign(serverKey, GapText(*gap))
	requireDamaged(t, marked, Trust{}, "its content is gone")
}

func TestANodeThatHasHadTwoStateFoldersHasTwoChains(t *testing.T) {
	first, second := exportOf(serverKey, "create", "exec"), exportOf(serverKey, "info", "info", "info")
	trust := Trust{Heads: []proto.AuditHead{*first[0].Head, *second[0].Head}}
	_, err := Verify(encode(t, slices.Concat(second, first)), trust)
	require.NoError(t, err)
	requireDamaged(t, second, trust, "rewritten since the earlier head")
}

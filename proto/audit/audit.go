// Package audit says how the journal's hash chain is made and signed, and checks an export of it without a server.
// docs/design/formats.md has the format.
package audit

import (
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/carrel-vm/carrel/proto"
)

// Digest is the SHA-256 of a record's content, or "" for none.
func Digest(content []byte) string {
	if content == nil {
		return ""
	}
	sum := sha256.Sum256(content)
	return hex.EncodeToString(sum[:])
}

// netstrings joins values so that no other list of them gives the same bytes.
func netstrings(values ...any) (out []byte) {
	for _, value := range values {
		text := fmt.Sprint(value)
		out = fmt.Appendf(out, "%d:%s,", len(text), text)
	}
	return out
}

// Hash returns a record's hash, given that of the record before. It covers the content only by its digest, so it
// still verifies once the content has been erased.
func Hash(previous string, r *proto.AuditRecord) string {
	return Digest(netstrings(
		previous, r.Tenant, r.N, r.Phase, r.Seq, r.Time.UnixNano(),
		r.Session, r.Actor, r.Door, r.Op, r.Decision, r.Outcome, r.DurationNS, r.Digest,
	))
}

// HeadText returns the text that is signed for a head.
func HeadText(h proto.AuditHead) []byte {
	text := netstrings("carrel audit head", h.Tenant, h.Start, h.StartHash, h.N, h.Hash, h.Time.UnixNano())
	if h.Node != "" {
		text = append(text, netstrings(h.Node)...)
	}
	return text
}

// GapText returns the text that is signed for a gap.
func GapText(g proto.AuditGap) []byte {
	return netstrings("carrel audit gap", g.Tenant, g.Node, g.N, g.Time.UnixNano(), g.Whole, strings.Join(g.Erased, ","))
}

// ReceiptText returns the text that is signed for a receipt.
func ReceiptText(r proto.Receipt) []byte {
	r.Signed = proto.Signed{}
	data, _ := json.Marshal(r) // It holds only types that always marshal.
	return append([]byte("carrel receipt\n"), data...)
}

// Sign signs a text.
func Sign(key ed25519.PrivateKey, text []byte) proto.Signed {
	return proto.Signed{
		Key:       hex.EncodeToString(key.Public().(ed25519.PublicKey)),
		Signature: hex.EncodeToString(ed25519.Sign(key, text)),
	}
}

// IsSigned reports whether the signature is that of the key beside it.
func IsSigned(s proto.Signed, text []byte) bool {
	key, _ := hex.DecodeString(s.Key) // What is not hexadecimal does not verify.
	signature, _ := hex.DecodeString(s.Signature)
	return len(key) == ed25519.PublicKeySize && ed25519.Verify(key, text, signature)
}

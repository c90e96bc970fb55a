package audit

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/carrel-vm/carrel/proto"
)

// Trust is what is known from outside an export. Without it, an export is only shown to agree with itself.
type Trust struct {
	// Key is the public key that must have signed.
	Key string
	// Heads are earlier heads, which the chains must pass through.
	Heads []proto.AuditHead
}

// Chain sums up a tenant's chain that has been found sound.
type Chain struct {
	Head            proto.AuditHead
	Records, Erased int64
	// Gap is set if the chain's node was down.
	Gap *proto.AuditGap
}

type verifier struct {
	Trust
	sound []Chain
	// open is the chain being read. Its head has the last record's place and hash.
	open *Chain
	// unexplained has the first record of each session whose content is gone, until an erasure accounts for that.
	unexplained map[string]int64
	// passed says, of each earlier head whose record has been met, whether any chain had its hash there. A node's name
	// has a chain for each state folder that it has had.
	passed map[int]bool
}

func sameChain(a, b proto.AuditHead) bool { return a.Tenant == b.Tenant && a.Node == b.Node }

func fault(format string, args ...any) error { return proto.Errorf(proto.Damaged, format, args...) }

// Verify reads an export. Its error names the first edit, gap or cut.
func Verify(export io.Reader, trust Trust) ([]Chain, error) {
	v := verifier{Trust: trust, passed: map[int]bool{}}
	for _, head := range trust.Heads {
		if err := v.checkSignature(head); err != nil {
			return nil, fmt.Errorf("the earlier head: %w", err)
		}
	}
	reader := bufio.NewReader(export)
	for number := 1; ; number++ {
		text, err := reader.ReadBytes('\n')
		text = bytes.TrimSpace(bytes.TrimPrefix(text, []byte("\ufeff")))
		if len(text) > 0 {
			if err := v.line(text); err != nil {
				return v.sound, fmt.Errorf("line %d: %w", number, err)
			}
		}
		if errors.Is(err, io.EOF) {
			return v.sound, v.end()
		}
		if err != nil {
			return v.sound, err
		}
	}
}

func (v *verifier) line(text []byte) error {
	var line proto.AuditLine
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(&line)
	if err == nil && decoder.More() {
		err = errors.New("it goes on after its end")
	}
	switch {
	case err != nil:
		return fault("it is not a line of an audit export, or is cut short: %v", err)
	case line.Error != nil:
		return line.Error
	case line == proto.AuditLine{Record: line.Record} && line.Record != nil && v.open != nil && v.open.Gap == nil:
		return v.record(line.Record)
	case line == proto.AuditLine{Gap: line.Gap} && line.Gap != nil && v.open != nil:
		return v.gap(line.Gap)
	case line == proto.AuditLine{Head: line.Head} && line.Head != nil:
		return v.head(*line.Head)
	}
	return fault("a signed head was expected here")
}

// checkSignature verifies a head. With no trusted key, every head must have the key of the first.
func (v *verifier) checkSignature(head proto.AuditHead) error {
	if !IsSigned(head.Signed, HeadText(head)) {
		return fault("the head of tenant %s does not match its signature", proto.Quote(head.Tenant))
	}
	if v.Key == "" {
		v.Key = head.Key
	}
	if head.Key != v.Key {
		return fault("the head of tenant %s is signed by the key %s, and not by %s",
			proto.Quote(head.Tenant), head.Key, v.Key)
	}
	return nil
}

// head opens a chain, or closes the open one. An export has a head before each chain's records, and one after.
func (v *verifier) head(head proto.AuditHead) error {
	if err := v.checkSignature(head); err != nil {
		return err
	}
	if v.open == nil {
		head.N, head.Hash = head.Start, head.StartHash
		v.open = &Chain{Head: head}
		v.unexplained = map[string]int64{}
		v.noteEarlier()
		return nil
	}
	last := v.open.Head
	switch {
	case !sameChain(head, last) || head.N > last.N:
		return fault("the end is cut: the records of tenant %s stop at %d, before its signed head",
			proto.Quote(last.Tenant), last.N)
	case head.N != last.N || head.Hash != last.Hash:
		return fault("the records of tenant %s have been rewritten: they do not lead to its signed head",
			proto.Quote(last.Tenant))
	case len(v.unexplained) > 0:
		return fault("record %d of tenant %s has been edited: its content is gone, and no erasure accounts for that",
			slices.Min(slices.Collect(maps.Values(v.unexplained))), proto.Quote(last.Tenant))
	}
	v.open.Head = head
	v.sound = append(v.sound, *v.open)
	v.open = nil
	return nil
}

func (v *verifier) record(r *proto.AuditRecord) error {
	last := &v.open.Head
	switch {
	case r.Tenant != last.Tenant || r.N != last.N+1:
		return fault("there is a gap: record %d of tenant %s is followed by %d", last.N, proto.Quote(last.Tenant), r.N)
	case Hash(last.Hash, r) != r.Hash || r.Content != nil && Digest(r.Content) != r.Digest:
		return fault("record %d of tenant %s (entry %d) has been edited: it does not match its hash",
			r.N, proto.Quote(r.Tenant), r.Seq)
	case r.Op == proto.OpErase:
		delete(v.unexplained, r.Session)
	case r.Content == nil && r.Digest != "":
		if v.unexplained[r.Session] == 0 {
			v.unexplained[r.Session] = r.N
		}
		v.open.Erased++
	}
	last.N, last.Hash = r.N, r.Hash
	v.open.Records++
	v.noteEarlier()
	return nil
}

func (v *verifier) gap(gap *proto.AuditGap) error {
	last := v.open.Head
	isHere := gap.Tenant == last.Tenant && gap.Node == last.Node && gap.N == last.N
	if !isHere || gap.Key != v.Key || !IsSigned(gap.Signed, GapText(*gap)) {
		return fault("the gap after record %d of tenant %s does not match its signature", last.N, proto.Quote(last.Tenant))
	}
	for _, session := range gap.Erased {
		delete(v.unexplained, session)
	}
	v.open.Gap = gap
	return nil
}

// noteEarlier compares the open chain with each trusted head that was signed at its present record.
func (v *verifier) noteEarlier() {
	at := v.open.Head
	for i, earlier := range v.Heads {
		if sameChain(earlier, at) && earlier.N == at.N {
			v.passed[i] = v.passed[i] || earlier.Hash == at.Hash
		}
	}
}

func (v *verifier) end() error {
	if v.open != nil {
		return fault("the end is cut: no signed head follows record %d of tenant %s",
			v.open.Head.N, proto.Quote(v.open.Head.Tenant))
	}
	if len(v.sound) == 0 {
		return fault("the end is cut: the export is empty")
	}
	for i, earlier := range v.Heads {
		if passed, met := v.passed[i]; met && !passed {
			return fault("the records of tenant %s up to %d have been rewritten since the earlier head",
				proto.Quote(earlier.Tenant), earlier.N)
		}
		reaches := func(c Chain) bool { return sameChain(c.Head, earlier) && c.Head.N >= earlier.N }
		if !slices.ContainsFunc(v.sound, reaches) {
			return fault("the end is cut: an earlier head of tenant %s had reached record %d",
				proto.Quote(earlier.Tenant), earlier.N)
		}
	}
	return nil
}

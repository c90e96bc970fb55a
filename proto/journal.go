package proto

import (
	"encoding/json"
	"time"
)

// Outcomes of a journal entry, beside the error codes.
const (
	OutcomeOK      = "ok"
	OutcomePending = "pending"
)

const (
	// OpEgress is the operation of the entries that record the gateway's decisions.
	OpEgress = "egress"
	// OpErase is that of the entry that accounts for a session's contents being gone.
	OpErase = "erase"
	// KeyHeader makes a request safe to repeat.
	KeyHeader = "Idempotency-Key"
)

// Entry records one operation. It is written before the operation reaches the guest.
type Entry struct {
	Seq        int64          `json:"seq"`
	Time       time.Time      `json:"time"`
	Tenant     string         `json:"tenant"`
	Session    string         `json:"session,omitempty"`
	Actor      string         `json:"actor"`
	Door       string         `json:"door,omitempty" doc:"The interface that it came by: http, socket, mcp, viewer, vnc, preview, e2b, osworld, gateway or server"`
	Op         string         `json:"op"`
	Args       map[string]any `json:"args" doc:"Typed text, clipboard and stdin appear by length only, unless the policy keeps them"`
	Decision   Effect         `json:"decision,omitempty" doc:"allow, ask, approved or deny"`
	Why        string         `json:"why,omitempty" doc:"The rule that asked or denied"`
	Key        string         `json:"key,omitempty" doc:"The request's idempotency key"`
	TraceID    string         `json:"trace_id,omitempty"`
	Outcome    string         `json:"outcome" doc:"ok, pending or an error code; for egress, ok, denied or unreachable"`
	Result     map[string]any `json:"result,omitempty" doc:"A command's exit code, and its output if the policy keeps that"`
	DurationMS float64        `json:"duration_ms"`
	Erased     bool           `json:"erased,omitempty" doc:"Its args and result have been purged, or have expired"`
}

// Journal is one page of a session's entries, oldest first.
type Journal struct {
	Entries []Entry `json:"entries"`
	Next    string  `json:"next" doc:"Pass as after for the next page; empty on the last"`
}

// Phase says which part of an entry an event or an audit record is.
type Phase string

// The phases. An entry that had its outcome from the start is written whole.
const (
	PhaseIntent  Phase = "intent"
	PhaseOutcome Phase = "outcome"
	PhaseWhole   Phase = "whole"
)

// Event is a line of the event stream. One with no entry is a heartbeat, and only gives the cursor.
type Event struct {
	Cursor int64  `json:"cursor" doc:"Pass as after to carry on from here"`
	Node   string `json:"node,omitempty" doc:"In a fleet, the node that it comes from"`
	Phase  Phase  `json:"phase,omitempty"`
	Entry  *Entry `json:"entry,omitempty"`
	Error  *Error `json:"error,omitempty"`
}

// AuditRecord is one link of a tenant's hash chain.
type AuditRecord struct {
	Tenant     string          `json:"tenant"`
	N          int64           `json:"n"`
	Phase      Phase           `json:"phase"`
	Seq        int64           `json:"seq"`
	Time       time.Time       `json:"time"`
	Session    string          `json:"session,omitempty"`
	Actor      string          `json:"actor"`
	Door       string          `json:"door,omitempty"`
	Op         string          `json:"op"`
	Decision   Effect          `json:"decision,omitempty"`
	Outcome    string          `json:"outcome"`
	DurationNS int64           `json:"duration_ns,omitempty"`
	Content    json.RawMessage `json:"content,omitempty" doc:"The args or the result, with a salt. Absent once erased"`
	Digest     string          `json:"digest,omitempty" doc:"SHA-256 of content"`
	Hash       string          `json:"hash"`
}

// AuditHead is the server's signed statement of where a tenant's chain starts and ends.
type AuditHead struct {
	Tenant    string    `json:"tenant"`
	Node      string    `json:"node,omitempty" doc:"In a fleet, each node has a chain for each tenant"`
	Start     int64     `json:"start" doc:"The last record that retention has removed, or 0"`
	StartHash string    `json:"start_hash"`
	N         int64     `json:"n"`
	Hash      string    `json:"hash"`
	Time      time.Time `json:"time"`
	Signed
}

// Signed is an Ed25519 signature, with its public key, both in hexadecimal.
type Signed struct {
	Key       string `json:"key"`
	Signature string `json:"signature"`
}

// AuditLine is a line of an export. Each tenant's records stand between two heads.
type AuditLine struct {
	Head   *AuditHead   `json:"head,omitempty"`
	Record *AuditRecord `json:"record,omitempty"`
	Gap    *AuditGap    `json:"gap,omitempty" doc:"Comes before the last head of a chain whose node is down"`
	Error  *Error       `json:"error,omitempty"`
}

// AuditGap says what a chain lacks, which has been read from a fleet's bucket because its node is down.
type AuditGap struct {
	Tenant string    `json:"tenant"`
	Node   string    `json:"node"`
	N      int64     `json:"n" doc:"The last record that the node stored"`
	Time   time.Time `json:"time" doc:"When it stored that"`
	Whole  bool      `json:"whole" doc:"The node said that it was stopping there. Otherwise it may have later records"`
	Erased []string  `json:"erased,omitempty" doc:"Sessions whose contents are no longer in the bucket, though the node has noted no erasure"`
	Signed
}

// Purge asks for all that is stored of some sessions to be destroyed.
type Purge struct {
	Session string   `json:"session,omitempty" doc:"One that has been deleted is known by its whole id"`
	Labels  []string `json:"labels,omitempty" doc:"key=value, or a key alone; all must match. Deleted sessions are found too"`
	Cascade bool     `json:"cascade,omitempty" doc:"Also purge every session that has a copy of their data"`
}

// The statuses of a Receipt.
const (
	PurgeComplete   = "complete"
	PurgeIncomplete = "incomplete"
)

// Receipt says what a purge destroyed, and what still has the data.
type Receipt struct {
	Status     string    `json:"status" doc:"complete or incomplete"`
	Tenant     string    `json:"tenant"`
	Selector   string    `json:"selector,omitempty" doc:"SHA-256 of the labels, each with a line break after it"`
	Time       time.Time `json:"time"`
	Sessions   []string  `json:"sessions" doc:"Those whose keys were destroyed"`
	Snapshots  []string  `json:"snapshots"`
	Volumes    []string  `json:"volumes" doc:"NAME@VERSION"`
	Images     []string  `json:"images,omitempty" doc:"Those that cascade removed"`
	Recordings int       `json:"recordings"`
	Layers     int       `json:"layers"`
	Entries    int64     `json:"entries" doc:"Journal entries whose contents were erased"`
	HeldBy     []Holder  `json:"held_by" doc:"What makes it incomplete"`
	Signed
}

// Holder is something that still has a purged session's data.
type Holder struct {
	Kind    string `json:"kind" doc:"session, snapshot, recording, volume, image, journal, layer or node"`
	ID      string `json:"id"`
	Session string `json:"session,omitempty" doc:"The session that it is of"`
}

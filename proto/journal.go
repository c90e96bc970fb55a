package proto

import "time"

// Outcomes of a journal entry, beside the error codes.
const (
	OutcomeOK      = "ok"
	OutcomePending = "pending"
)

// OpEgress is the operation of the entries that record the gateway's decisions.
const OpEgress = "egress"

// Entry records one operation. It is written before the operation reaches the guest.
type Entry struct {
	Seq        int64          `json:"seq"`
	Time       time.Time      `json:"time"`
	Session    string         `json:"session,omitempty"`
	Actor      string         `json:"actor"`
	Op         string         `json:"op"`
	Args       map[string]any `json:"args" doc:"Typed text, clipboard, stdin and environment values appear by length only"`
	Outcome    string         `json:"outcome" doc:"ok, pending or an error code; for egress, ok, denied or unreachable"`
	DurationMS float64        `json:"duration_ms"`
}

// Journal is one page of a session's entries, oldest first.
type Journal struct {
	Entries []Entry `json:"entries"`
	Next    string  `json:"next" doc:"Pass as after for the next page; empty on the last"`
}

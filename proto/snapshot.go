package proto

import "time"

// What a guest's clock shows after a fork or a restore.
const (
	ClockHost = "host"
	ClockKeep = "keep"
)

// CreateSnapshot asks for a snapshot of a session.
type CreateSnapshot struct {
	Name    string `json:"name,omitempty" doc:"Stands for the id; among snapshots that share it, a session's own latest wins"`
	Durable *bool  `json:"durable,omitempty" doc:"Default: true. With false, the call returns before the snapshot is synced"`
}

// Snapshot is a session's memory, processes and disk at one instant.
type Snapshot struct {
	ID      string `json:"id"`
	Name    string `json:"name,omitempty"`
	Session string `json:"session" doc:"The session that it was taken of, which may be gone"`
	Parent  string `json:"parent,omitempty" doc:"The snapshot that it descends from, which may be gone"`
	Image   string `json:"image"`
	Shape
	SizeBytes int64     `json:"size_bytes" doc:"What it stored beyond its parent"`
	FrozenMS  float64   `json:"frozen_ms" doc:"How long the guest was stopped"`
	Method    string    `json:"method" doc:"pages, or whole where the host forbids reading a VM's memory"`
	Durable   bool      `json:"durable" doc:"Whether it has been synced, and would survive a power cut"`
	Error     *Error    `json:"error,omitempty" doc:"Why it cannot be read"`
	CreatedAt time.Time `json:"created_at"`
}

// SnapshotList is one page of snapshots, oldest first.
type SnapshotList struct {
	Snapshots []Snapshot `json:"snapshots"`
	Next      string     `json:"next" doc:"Pass as after for the next page; empty on the last"`
}

// Restore asks for a session to go back to a snapshot.
type Restore struct {
	Snapshot string `json:"snapshot"`
	Clock    string `json:"clock,omitempty" doc:"host (default) or keep"`
	WaitMS   int    `json:"wait_ms,omitempty" doc:"How long to wait for capacity"`
}

// Fork asks for copies of a session or a snapshot.
type Fork struct {
	Count   *int              `json:"count,omitempty" doc:"Default: 1"`
	Labels  map[string]string `json:"labels,omitempty" doc:"Added to the parent's"`
	Clock   string            `json:"clock,omitempty" doc:"host (default) or keep"`
	WaitMS  int               `json:"wait_ms,omitempty" doc:"How long to wait for capacity"`
	Record  bool              `json:"record,omitempty" doc:"Record the children"`
	Durable *bool             `json:"durable,omitempty" doc:"As for a new session"`
	// Access is for the forks of a snapshot. Those of a session have that session's.
	Access
}

// Forked answers a Fork.
type Forked struct {
	Sessions []Session `json:"sessions"`
}

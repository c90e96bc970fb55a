package proto

import "time"

// State is where a session is in its life.
type State string

// The states of a session.
const (
	Running State = "running"
	Paused  State = "paused"
	// Stopped is a session whose guest has powered off. It has its disk, and no memory.
	Stopped State = "stopped"
	Failed  State = "failed"
	// Lost is a session of a fleet's that was running on a node which has died or is cut off.
	Lost State = "lost"
)

// The kinds of acceleration.
const (
	AccelKVM       = "kvm"
	AccelEmulation = "tcg"
)

// Shape is the part of a machine that is fixed when it boots. Zero fields take the image's defaults.
type Shape struct {
	CPUs     int `json:"cpus,omitempty" doc:"Default: 2 under KVM, and 1 under emulation"`
	MemoryMB int `json:"memory_mb,omitempty" doc:"Default: 2048 for a desktop, and 512 headless"`
}

// CreateSession asks for a session. Every field is optional.
type CreateSession struct {
	Image    string `json:"image,omitempty" doc:"Default: desktop"`
	Snapshot string `json:"snapshot,omitempty" doc:"Start from this snapshot, in place of an image"`
	Name     string `json:"name,omitempty" doc:"Unique; stands for the id"`
	Width    *int   `json:"width,omitempty" doc:"Of the screen. Default: the image's, 1280 for desktop"`
	Height   *int   `json:"height,omitempty" doc:"Default: the image's, 800 for desktop"`
	Shape
	DiskMB int               `json:"disk_mb,omitempty" doc:"Default: 10240. At least 512"`
	Env    map[string]string `json:"env,omitempty" doc:"For every command and launched program"`
	Labels map[string]string `json:"labels,omitempty" doc:"To list, delete and purge by"`
	Lifetime
	Access
	Volumes    []Mount `json:"volumes,omitempty" doc:"Volumes to attach"`
	Entrypoint bool    `json:"entrypoint,omitempty" doc:"Start an imported image's ENTRYPOINT and CMD, as a background process"`
	Record     bool    `json:"record,omitempty" doc:"Keep a video of the screen, and what the agent types"`
	WaitMS     int     `json:"wait_ms,omitempty" doc:"How long to wait for capacity"`
	Clock      string  `json:"clock,omitempty" doc:"From a snapshot: host (default) or keep"`
	Durable    *bool   `json:"durable,omitempty" doc:"Default: true. With false, a guest's fsync is quicker, and need not outlast the host's power"`
}

// Lifetime says when a session stops by itself. Zero is never.
type Lifetime struct {
	TTLSeconds  int `json:"ttl_seconds,omitempty" doc:"Delete the session this long after it is made"`
	IdleSeconds int `json:"idle_seconds,omitempty" doc:"Pause it after this long without activity; any operation wakes it"`
}

// Lease bounds how long a session runs at a stretch. A pause stops it, and a resume starts it afresh.
type Lease struct {
	Seconds int       `json:"seconds"`
	Then    LeaseEnd  `json:"then" doc:"delete; pause; sleep, a pause that any operation ends; or stop, which keeps only the disk"`
	Until   time.Time `json:"until" doc:"When it runs out; of a paused session, when it would have"`
}

// LeaseEnd is what happens to a session whose lease runs out.
type LeaseEnd string

// The ends of a lease.
const (
	LeaseDelete LeaseEnd = "delete"
	LeasePause  LeaseEnd = "pause"
	LeaseSleep  LeaseEnd = "sleep"
	LeaseStop   LeaseEnd = "stop"
)

// Wake asks for a session to run again.
type Wake struct {
	WaitMS int `json:"wait_ms,omitempty" doc:"How long to wait for capacity"`
}

// Reboot asks for a session to boot again from its disk.
type Reboot struct {
	Wake
	Force bool `json:"force,omitempty" doc:"Cut the power, and lose what the guest has not synced"`
}

// Shutdown is how a guest's system was ended.
type Shutdown string

const (
	// ShutdownClean means that its programs were asked to end, and all that they wrote is on its disk.
	ShutdownClean Shutdown = "clean"
	// ShutdownPowerCut means that its disk has only what it had synced.
	ShutdownPowerCut Shutdown = "power_cut"
)

// Session describes one VM.
type Session struct {
	ID       string            `json:"id"`
	Name     string            `json:"name,omitempty"`
	Tenant   string            `json:"tenant"`
	State    State             `json:"state"`
	Node     string            `json:"node,omitempty" doc:"In a fleet, the node that has it"`
	Reason   string            `json:"reason,omitempty" doc:"Why the session failed or is lost, or why the server paused it"`
	Image    string            `json:"image"`
	Accel    string            `json:"accel" doc:"kvm, or tcg for software emulation"`
	Width    int               `json:"width" doc:"0 on a headless session"`
	Height   int               `json:"height"`
	CPUs     int               `json:"cpus"`
	MemoryMB int               `json:"memory_mb"`
	DiskMB   int               `json:"disk_mb"`
	Labels   map[string]string `json:"labels"`
	Lifetime
	Access
	Record       bool       `json:"record,omitempty"`
	Durable      *bool      `json:"durable,omitempty" doc:"Present, and false, if its disk need not outlast the host's power"`
	Rebooting    bool       `json:"rebooting,omitempty" doc:"A reboot is under way, and operations wait for it"`
	Shutdown     Shutdown   `json:"shutdown,omitempty" doc:"How its latest reboot or power-off ended the guest's system: clean or power_cut"`
	Control      *Control   `json:"control,omitempty" doc:"Present while a person has control, or is wanted"`
	Frozen       bool       `json:"frozen,omitempty" doc:"It cannot run until it is thawed"`
	Held         int        `json:"held,omitempty" doc:"How many of its operations wait for approval"`
	Token        string     `json:"token,omitempty" doc:"The session's own token. Only create and fork give it"`
	Snapshot     string     `json:"snapshot,omitempty" doc:"The snapshot that its present state descends from"`
	ForkedFrom   string     `json:"forked_from,omitempty" doc:"The session that it is a fork of"`
	FromSnapshot string     `json:"from_snapshot,omitempty" doc:"The snapshot that it was started or forked from, which may be gone"`
	CreatedAt    time.Time  `json:"created_at"`
	ExpiresAt    *time.Time `json:"expires_at,omitempty"`
	Lease        *Lease     `json:"lease,omitempty" doc:"The timeout that an E2B client gave it"`
}

// SessionList is one page of sessions, oldest first.
type SessionList struct {
	Sessions []Session `json:"sessions"`
	Next     string    `json:"next" doc:"Pass as after for the next page; empty on the last"`
}

// Deleted lists the sessions that a delete by label removed.
type Deleted struct {
	Deleted []string `json:"deleted"`
}

// CreateLink asks for a link to a session's viewer.
type CreateLink struct {
	TTLSeconds int        `json:"ttl_seconds,omitempty" doc:"Default: 8 hours"`
	ViewOnly   bool       `json:"view_only,omitempty" doc:"The same as access view"`
	Access     LinkAccess `json:"access,omitempty" doc:"view, control (the default) or manage"`
}

// Link opens the viewer for one session, until it expires.
type Link struct {
	URL       string    `json:"url"`
	ExpiresAt time.Time `json:"expires_at"`
	ID        string    `json:"id" doc:"To revoke it by"`
}

// Server describes the server.
type Server struct {
	Version string         `json:"version"`
	Driver  string         `json:"driver"`
	Accel   string         `json:"accel"`
	Limits  Limits         `json:"limits"`
	Pool    map[string]int `json:"pool" doc:"How many sessions have been started ahead of time, by image"`
}

package session

import (
	"context"

	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/desktop/egress"
)

// Supervisor stands over one session. It is how a session is journalled and held to a budget and a policy, without
// knowing of any of them.
type Supervisor interface {
	Auditor
	Allowance

	// GatewayOptions has what decides on, and records, the guest's connections. The session fills in the rest.
	GatewayOptions() egress.Options
	// HasLapsed reports whether the credential under which a person has control has ended.
	HasLapsed(person string) bool
	// DismissPending refuses all the session's operations that await approval.
	DismissPending(cause error)
}

// Auditor journals what the server does to a session unasked.
type Auditor interface {
	// Audit writes an entry, and only then runs work. args are optional.
	Audit(ctx context.Context, op *ops.Op, args map[string]any, work func() error) error
}

// Allowance is a session's budget.
type Allowance interface {
	// CheckBudget fails once the session may run no more.
	CheckBudget() error
	// Reserve counts a VM that is about to start, if the budget has room for it.
	Reserve(memoryMB int) error
	// Occupy counts the memory that the session has now, whether or not there is room.
	Occupy(memoryMB int)
	// CountTimeAway counts the time for which a VM ran on with no server.
	CountTimeAway()
	// Leave stops counting the session.
	Leave()
}

// because is the arguments of something that the server does unasked.
func because(reason string) map[string]any { return map[string]any{"reason": reason} }

func nothing() error { return nil }

package vm

import "context"

// StandbyDriver is a Driver that can start a machine's process before it is known which capture that is to load.
type StandbyDriver interface {
	// StandBy takes a Spec whose Frozen may lack its highest layers. It is not for a stock guest.
	StandBy(context.Context, Spec) (Standby, error)
}

// Standby is a process that waits for a capture. It has no guest yet.
type Standby interface {
	// Load is Driver.Load, for the standby's Spec with all its Frozen. The Writable may have been moved, under the same
	// name. Whether or not it succeeds, the Standby is used up.
	Load(context.Context, Spec, State) (Machine, error)
	// Kill ends the process, waits for that, and removes its folder.
	Kill()
}

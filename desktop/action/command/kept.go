package command

import "github.com/carrel-vm/carrel/proto"

// maxKeptOutput bounds each stream that the journal keeps.
const maxKeptOutput = 64 << 10

// Kept is what the journal has of a run.
type Kept struct {
	// Exit describes how a command ended, once it has.
	Exit map[string]any
	// output is nil unless the policy keeps it.
	output *Output
}

// Keep starts what the journal is to have of a run.
func Keep(withOutput bool) *Kept {
	if !withOutput {
		return &Kept{}
	}
	return &Kept{output: &Output{Limit: maxKeptOutput}}
}

// AddOutput takes the data of an event.
func (k *Kept) AddOutput(eventType string, data []byte) {
	if k.output != nil {
		k.output.Add(eventType, data)
	}
}

// Args are the result of the run's entry.
func (k *Kept) Args() map[string]any {
	if k.output == nil {
		return k.Exit
	}
	stdout, stderr, truncated := k.output.Text()
	args := proto.Merge(k.Exit, map[string]any{proto.EventStdout: stdout, proto.EventStderr: stderr})
	if truncated {
		args["truncated"] = true
	}
	return args
}

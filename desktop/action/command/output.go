package command

import (
	"unicode/utf8"

	"github.com/carrel-vm/carrel/desktop/vm/agent"
	"github.com/carrel-vm/carrel/proto"
)

// boundedOutput keeps the start of a stream.
type boundedOutput struct {
	data      []byte
	truncated bool
}

func (o *boundedOutput) add(data []byte, limit int) {
	room := limit - len(o.data)
	if len(data) > room {
		data = data[:room]
		o.truncated = true
	}
	o.data = append(o.data, data...)
}

// text also returns the bytes if text cannot hold them exactly. A character that the limit has cut is dropped.
func (o *boundedOutput) text() (string, []byte) {
	mostCut := 0
	if o.truncated {
		mostCut = min(utf8.UTFMax-1, len(o.data))
	}
	for cut := range mostCut + 1 {
		if whole := o.data[:len(o.data)-cut]; utf8.Valid(whole) {
			return string(whole), nil
		}
	}
	return string(o.data), o.data
}

// Output keeps up to Limit bytes each of standard output and standard error.
type Output struct {
	Limit          int
	stdout, stderr boundedOutput
}

// Add takes the data of an event. It ignores events that are of neither stream.
func (o *Output) Add(eventType string, data []byte) {
	switch eventType {
	case proto.EventStdout:
		o.stdout.add(data, o.Limit)
	case proto.EventStderr:
		o.stderr.add(data, o.Limit)
	}
}

// Text is what has been kept.
func (o *Output) Text() (stdout, stderr string, truncated bool) {
	stdout, _ = o.stdout.text()
	stderr, _ = o.stderr.text()
	return stdout, stderr, o.stdout.truncated || o.stderr.truncated
}

// Gather runs a command through stream, and makes a result of its events. Each stream keeps up to limit bytes.
func Gather(limit int, stream func(agent.Emit) error) (result proto.ExecResult, err error) {
	output := Output{Limit: limit}
	err = stream(func(event proto.ProcessEvent) error {
		output.Add(event.Type, event.Data)
		switch event.Type {
		case proto.EventGap:
			result.Truncated = true
		case proto.EventExit:
			result.Exit = *event.Exit
		}
		return nil
	})
	result.Stdout, result.StdoutBytes = output.stdout.text()
	result.Stderr, result.StderrBytes = output.stderr.text()
	result.Truncated = result.Truncated || output.stdout.truncated || output.stderr.truncated
	return result, err
}

// GatherCode is Gather for code. The displays together have the same limit as each stream.
func GatherCode(limit int, stream func(emit func(proto.CodeEvent) error) error) (proto.CodeResult, error) {
	const displayOverhead = 256
	result := proto.CodeResult{Displays: []proto.Display{}}
	output := Output{Limit: limit}
	room, dropped := limit, false
	addDisplay := func(event proto.CodeEvent) {
		size := event.Display.Size() + displayOverhead
		switch {
		case event.Type == proto.EventValue && size <= limit:
			result.Value = event.Display
		case size <= room:
			result.Displays = append(result.Displays, *event.Display)
			room -= size
		default:
			dropped = true
		}
	}
	err := stream(func(event proto.CodeEvent) error {
		switch event.Type {
		case proto.EventStdout, proto.EventStderr:
			output.Add(event.Type, []byte(event.Text))
		case proto.EventEnd:
			result.CodeEnd = *event.End
		default:
			addDisplay(event)
		}
		return nil
	})
	var truncated bool
	result.Stdout, result.Stderr, truncated = output.Text()
	result.Truncated = result.Truncated || dropped || truncated
	return result, err
}

package action

import (
	"cmp"
	"context"
	"time"

	"github.com/carrel-vm/carrel/capture"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

const (
	defaultQuietMS = 300
	// defaultRestMS can be shorter, since programs must rest for that long too.
	defaultRestMS   = 150
	defaultSettleMS = 5000
	// verdictGrace is how long past its time a guest may take to say whether its programs are busy.
	verdictGrace = 3 * time.Second
)

// busyWords go to models, so they hold none of the guest's text.
var busyWords = map[guest.Busy]string{
	guest.BusyUnread:    "the focused program has not read all of its input",
	guest.BusyUnpainted: "the focused window has not been painted yet",
	guest.BusyWorking:   "the focused program is still working",
	guest.BusyStarting:  "a program is still starting",
}

const noVerdict = "the guest is too busy to answer"

// settle waits until the programs are at rest and the screen is still. For a screenshot, a spinner or a
// caret may go on moving.
func (b *Batch) settle(ctx context.Context, a proto.Action, result *proto.Result) error {
	forPicture := a.Type == "screenshot"
	quiet := proto.Milliseconds(cmp.Or(a.QuietMS, defaultQuietMS))
	rest := guest.Rest{Quiet: min(quiet, proto.Milliseconds(defaultRestMS))}
	if forPicture {
		quiet = proto.Milliseconds(cmp.Or(a.QuietMS, defaultRestMS))
		rest.Quiet = quiet
	}
	timeout := cmp.Or(proto.Milliseconds(a.TimeoutMS), quiet+proto.Milliseconds(defaultSettleMS))
	rest.Limit, rest.FocusLimit = timeout*3/5, timeout

	var busy guest.Busy
	var restErr error
	rested := make(chan struct{})
	resting, cancel := context.WithTimeout(ctx, timeout+verdictGrace)
	defer func() { cancel(); <-rested }()
	go func() {
		defer close(rested)
		busy, restErr = b.VM.Agent.Rest(resting, rest)
	}()
	settling := capture.Settling{Quiet: quiet, Timeout: timeout, PastAnimation: forPicture, Rested: rested}
	still, err := b.VM.Mirror.Settle(ctx, settling)
	if err != nil {
		return err
	}
	<-rested
	if restErr != nil && resting.Err() == nil {
		return restErr
	}
	if restErr != nil || busy != "" {
		result.Busy = cmp.Or(busyWords[busy], noVerdict)
	}
	result.Settled = new(still && result.Busy == "")
	return context.Cause(ctx)
}

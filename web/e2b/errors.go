package e2b

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"

	"connectrpc.com/connect"

	"github.com/carrel-vm/carrel/desktop"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/web/reply"
)

// notRunning is an error that the SDKs must take for a sandbox that is paused or gone, and not for a missing file
// or process.
type notRunning struct{ error }

func (e notRunning) Unwrap() error { return e.error }

func isNotRunning(err error) bool { return errors.As(err, new(notRunning)) }

func explain(h *desktop.Handle, err error) error {
	if code := proto.CodeOf(err); err != nil && code != proto.Denied && code != proto.Unauthorized && !h.Usable() {
		if !h.Exists() {
			return gone(err)
		}
		return notRunning{err}
	}
	return err
}

// gone has the words by which programs know that a sandbox will not come back.
func gone(err error) error {
	return notRunning{fmt.Errorf("the sandbox was killed or reached its end of life: %w", err)}
}

// message has Carrel's code, since E2B's say less.
func message(err error) string { return fmt.Sprintf("%s: %v", proto.CodeOf(err), err) }

// statuses differ from Carrel's own. To the SDKs a 409 means "paused already", and a 502 "not running, or try again".
var statuses = map[proto.Code]int{
	proto.Conflict: http.StatusBadRequest, proto.NoDisplay: http.StatusBadRequest, proto.HumanInControl: http.StatusLocked,
	proto.OutcomeUnknown: http.StatusInternalServerError, proto.GuestFailed: http.StatusInternalServerError,
}

type failure struct {
	Code    int    `json:"code"`
	Message string `json:"message"`
}

// fail does nothing for nil.
func fail(w http.ResponseWriter, _ *http.Request, err error) {
	if err == nil {
		return
	}
	status := cmp.Or(statuses[proto.CodeOf(err)], proto.CodeOf(err).Status())
	if isNotRunning(err) {
		status = http.StatusBadGateway
	}
	reply.JSON(w, status, failure{status, message(err)})
}

var callCodes = map[proto.Code]connect.Code{
	proto.Invalid:        connect.CodeInvalidArgument,
	proto.TooLarge:       connect.CodeInvalidArgument,
	proto.Unauthorized:   connect.CodeUnauthenticated,
	proto.Denied:         connect.CodePermissionDenied,
	proto.NotFound:       connect.CodeNotFound,
	proto.Unsupported:    connect.CodeUnimplemented,
	proto.NoCapacity:     connect.CodeResourceExhausted,
	proto.Timeout:        connect.CodeDeadlineExceeded,
	proto.Cancelled:      connect.CodeAborted,
	proto.Conflict:       connect.CodeFailedPrecondition,
	proto.HumanInControl: connect.CodeFailedPrecondition,
	proto.NoDisplay:      connect.CodeFailedPrecondition,
}

// callError is an error as a remote call gives it.
func callError(err error) error {
	if err == nil || errors.As(err, new(*connect.Error)) {
		return err
	}
	code := cmp.Or(callCodes[proto.CodeOf(err)], connect.CodeInternal)
	if isNotRunning(err) {
		code = connect.CodeUnavailable
	}
	return connect.NewError(code, errors.New(message(err)))
}

func failCall(w http.ResponseWriter, r *http.Request, err error) {
	_ = connect.NewErrorWriter().Write(w, r, callError(err)) // It fails only if the client has gone.
}

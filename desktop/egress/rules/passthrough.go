package rules

import (
	"errors"
	"strings"

	"github.com/carrel-vm/carrel/proto"
)

const (
	passthroughPrefix = "passthrough:"
	httpsPort         = 443
)

// tlsMode says where a rule has the gateway end TLS. Each mode allows more than the one before.
type tlsMode int

const (
	endedEverywhere tlsMode = iota
	endedOnHTTPSPort
	passedThrough
)

// PassesTLS reports whether the rule lets TLS to a port through unread. A stock guest does not trust the gateway's
// authority, so its TLS is ended only where a rule asks for that.
func (r *Rule) PassesTLS(port uint16, stockGuest bool) bool {
	if r.tls == endedOnHTTPSPort {
		return port != httpsPort || stockGuest
	}
	return r.tls == passedThrough
}

// Describe is the rule's Text, marked if it passes through what its host alone would not.
func (r *Rule) Describe() string {
	if r.tls == passedThrough && r.Name != "" {
		return passthroughPrefix + r.Text
	}
	return r.Text
}

// PassthroughRule is the narrowest rule that lets TLS to the target through unread.
func (t Target) PassthroughRule() string { return passthroughPrefix + t.Rule() }

// tlsModeOf gives the mode of a rule whose pattern and limits are known. passthrough is nil if the rule leaves it out.
func tlsModeOf(r *Rule, passthrough *bool) (tlsMode, error) {
	switch {
	case passthrough != nil && *passthrough && r.Limited():
		return 0, errors.New("passthrough leaves requests unread, so methods, paths and caps cannot apply")
	case passthrough != nil && *passthrough:
		return passedThrough, nil
	case passthrough != nil || r.Limited():
		return endedEverywhere, nil
	case r.Name != "":
		return endedOnHTTPSPort, nil
	}
	return passedThrough, nil
}

// expandPassthrough turns the short form, passthrough:HOST, into the field.
func expandPassthrough(source proto.EgressRule) (proto.EgressRule, error) {
	host, short := strings.CutPrefix(strings.ToLower(strings.TrimSpace(source.Host)), passthroughPrefix)
	switch {
	case !short:
		return source, nil
	case source.Passthrough != nil:
		return source, errors.New("give passthrough before the host or as a field, and not both")
	case strings.HasPrefix(host, presetPrefix):
		return source, errors.New("a preset limits requests, so it cannot be passed through; name its hosts instead")
	}
	source.Host, source.Passthrough = host, new(true)
	return source, nil
}

package e2b

import (
	"context"
	"net/http"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/carrel-vm/carrel/desktop"
	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/proto"
)

const (
	allTraffic = "0.0.0.0/0"
	anyPort    = ":*"
	allPublic  = "public" + anyPort
)

// network is E2B's rules. What is allowed there wins over what is denied.
type network struct {
	AllowOut, DenyOut  []string
	Rules, EgressProxy object
	MaskRequestHost    string
	// AllowPublicTraffic is true unless it is given, and some SDKs send it unasked. Only the operator can make it count.
	AllowPublicTraffic *bool
}

var hostMask = regexp.MustCompile(`^[\w.:\[\]-]{0,260}$`)

// openPorts does to a new sandbox's ports what was asked.
func (n network) openPorts(ctx context.Context, h *desktop.Handle) error {
	if n.MaskRequestHost != "" {
		if err := h.SetPreviewHost(ctx, n.MaskRequestHost); err != nil {
			return err
		}
	}
	if isFalse(n.AllowPublicTraffic) || !h.May(ops.Preview) {
		return nil
	}
	return h.OpenPortsToAll(ctx)
}

// closedHint explains the denials of a sandbox whose request for the internet was not believed.
const closedHint = "E2B's SDK asks for the internet by default, so that opens it only if the server sets " +
	"egress.e2b_internet; or list hosts, or 0.0.0.0/0, in allowOut"

// asksOnPurpose reports whether allow_internet_access, in a request to create, can only be its user's choice.
// The JavaScript SDK leaves the field out unless told, since the release that moved to the second version of the
// route. Before that it sent true, as the Python SDK does.
func asksOnPurpose(r *http.Request) bool {
	return r.URL.Path == prefix+"/v2/sandboxes" && r.Header.Get("Lang") == "js"
}

// firstEgress gives a new sandbox's rules. believed is false if internet may be only an SDK's default.
func (n network) firstEgress(internet, believed bool) (proto.Egress, error) {
	egress, err := n.egress(internet && believed)
	if internet && !believed && !slices.Contains(n.DenyOut, allTraffic) && !slices.Contains(n.AllowOut, allTraffic) {
		egress.Hint = closedHint
	}
	return egress, err
}

// egress opens the internet only if it is asked for in so many words.
func (n network) egress(internet bool) (proto.Egress, error) {
	switch internet = internet && !slices.Contains(n.DenyOut, allTraffic); {
	case len(n.Rules) > 0 || n.EgressProxy != nil:
		return proto.Egress{}, notServed("a network's rules or egressProxy")
	case !hostMask.MatchString(strings.ReplaceAll(n.MaskRequestHost, "${PORT}", "1")):
		return proto.Egress{}, proto.Errorf(proto.Invalid, "maskRequestHost must be a host, perhaps with a port or ${PORT}")
	case internet && len(n.DenyOut) > 0:
		return proto.Egress{}, notServed("an open internet less the addresses in denyOut")
	}
	if err := proto.CheckEgressCount(len(n.AllowOut)); err != nil {
		return proto.Egress{}, err
	}
	var hosts []string
	if internet || slices.Contains(n.AllowOut, allTraffic) {
		hosts = []string{allPublic}
	}
	for _, host := range n.AllowOut {
		// E2B allows a name on the web's ports, as Carrel does, and an address on all.
		address, _, _ := strings.Cut(host, "/")
		if _, notAddress := netip.ParseAddr(address); notAddress != nil {
			hosts = append(hosts, host)
		} else if host != allTraffic {
			hosts = append(hosts, host+anyPort)
		}
	}
	return proto.Allow(hosts...), nil
}

func networkOf(egress *proto.Egress) object {
	allowed := []string{}
	for i := 0; egress != nil && i < len(egress.Allow); i++ {
		if host := egress.Allow[i].Host; host == allPublic {
			allowed = append(allowed, allTraffic)
		} else {
			allowed = append(allowed, strings.TrimSuffix(host, anyPort))
		}
	}
	return object{"allowOut": allowed, "denyOut": []string{allTraffic}, "allowPublicTraffic": false}
}

type networkUpdate struct {
	network
	Internet bool `json:"allow_internet_access"`
}

// setNetwork believes allow_internet_access, which no SDK sends here unless told.
func setNetwork(ctx context.Context, r *request, in networkUpdate) (int, any, error) {
	egress, err := in.egress(in.Internet)
	if err == nil {
		err = r.session.SetEgress(ctx, egress)
	}
	return http.StatusNoContent, nil, err
}

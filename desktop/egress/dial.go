package egress

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/carrel-vm/carrel/desktop/config"
	"github.com/carrel-vm/carrel/desktop/egress/rules"
)

const (
	dialTimeout    = 30 * time.Second
	addressTimeout = 8 * time.Second
)

func prefixes(list string) (all []netip.Prefix) {
	for text := range strings.FieldsSeq(list) {
		all = append(all, netip.MustParsePrefix(text))
	}
	return all
}

var (
	// special is IANA's registry of addresses that are not globally reachable, with Azure's host agent, and
	// the kinds of IPv6 address that have an IPv4 one inside.
	special = prefixes(`0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 168.63.129.16/32 169.254.0.0/16
		172.16.0.0/12 192.0.0.0/24 192.0.2.0/24 192.88.99.0/24 192.168.0.0/16 198.18.0.0/15
		198.51.100.0/24 203.0.113.0/24 224.0.0.0/3
		2001::/23 2001:db8::/32 2002::/16 3fff::/20`)
	globalIPv6 = netip.MustParsePrefix("2000::/3")
	nat64      = netip.MustParsePrefix("64:ff9b::/96")
)

func withinSpecial(p netip.Prefix) bool {
	return slices.ContainsFunc(special, func(s netip.Prefix) bool { return s.Bits() <= p.Bits() && s.Contains(p.Addr()) })
}

// isPublic is false for this host's own addresses too, whatever they are.
func (n *Network) isPublic(address netip.Addr) bool {
	if nat64.Contains(address) {
		address = netip.AddrFrom4([4]byte(address.AsSlice()[12:]))
	}
	if address.Is6() && !globalIPv6.Contains(address) || withinSpecial(netip.PrefixFrom(address, address.BitLen())) {
		return false
	}
	own, err := n.OwnAddresses()
	return err == nil && !slices.ContainsFunc(own, func(a net.Addr) bool {
		network, ok := a.(*net.IPNet)
		return ok && network.IP.Equal(address.AsSlice())
	})
}

func resolver(server string) func(context.Context, string) ([]netip.Addr, error) {
	r := net.DefaultResolver
	if server != "" {
		r = &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, server)
		}}
	}
	return func(ctx context.Context, name string) ([]netip.Addr, error) { return r.LookupNetIP(ctx, "ip", name) }
}

func dialTCP(ctx context.Context, to netip.AddrPort) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "tcp", to.String())
}

// mappedHost is an entry of egress.hosts.
type mappedHost struct {
	pattern rules.Pattern
	config.Host
}

// mapHosts puts the most particular entries first: names before wildcards, the longer first, and those with a
// port before those without.
func mapHosts(hosts map[string]config.Host) (mapped []mappedHost) {
	for key, host := range hosts {
		pattern, _ := rules.ParsePattern(key) // The configuration has been checked.
		mapped = append(mapped, mappedHost{pattern, host})
	}
	rank := func(h mappedHost) int {
		score := 2 * len(strings.TrimPrefix(h.pattern.Name, "*"))
		if h.pattern.HasPorts() {
			score++
		}
		return score
	}
	slices.SortFunc(mapped, func(a, b mappedHost) int {
		return cmp.Or(rank(b)-rank(a), cmp.Compare(a.pattern.String(), b.pattern.String()))
	})
	return mapped
}

// route is a connection that a session's rules allow.
type route struct {
	rules.Target
	tenant string
	// named is false if only the rule for the public internet allows it.
	named bool
}

// connect resolves the target, and dials only an address that it has checked.
func (n *Network) connect(ctx context.Context, r route) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	// With its final dot, a name is never tried under the host's search domains.
	name, port, exposed := r.Name+".", r.Port, false
	if i := slices.IndexFunc(n.hosts, func(h mappedHost) bool { return h.pattern.Matches(r.Target) }); i >= 0 {
		entry := n.hosts[i]
		otherPort := entry.Ports != nil && !slices.Contains(entry.Ports, int(r.Port))
		otherTenant := entry.Tenants != nil && !slices.Contains(entry.Tenants, r.tenant)
		if otherPort || otherTenant {
			return nil, denial{reason: "the server's egress.hosts does not open it on this port, to this tenant"}
		}
		if name, exposed = entry.Address, r.named; strings.Contains(name, ":") {
			if host, text, err := net.SplitHostPort(name); err == nil {
				number, _ := strconv.ParseUint(text, 10, 16) // The configuration has been checked.
				name, port = host, uint16(number)
			}
		}
	}
	lookUp, giveUp := context.WithTimeout(ctx, dialTimeout/2)
	defer giveUp()
	addresses, err := n.addressesOf(lookUp, r.Addr, name)
	// A proxy is told the name only if a rule has it. It looks that up itself, and any other could lead it inwards.
	// Behind a proxy, the host may know no outside names.
	isPrivate := func(a netip.Addr) bool { return !n.isPublic(a) }
	isNamed := r.named && r.Name != "" && name == r.Name+"."
	if n.proxy != nil && isNamed && !slices.ContainsFunc(addresses, isPrivate) {
		return n.dialByProxy(ctx, net.JoinHostPort(r.Name, strconv.Itoa(int(port))))
	}
	if err != nil {
		return nil, err
	}
	addresses = slices.DeleteFunc(addresses, func(a netip.Addr) bool {
		listed := slices.ContainsFunc(n.settings.PrivateRanges(), func(p netip.Prefix) bool { return p.Contains(a) })
		return !exposed && (!listed || !r.named) && !n.isPublic(a)
	})
	// The address is kept from the guest, which could otherwise map the host's network.
	err = denial{reason: "its address is not public; that takes a rule that names it, " +
		"and egress.hosts or egress.private in the server's configuration"}
	for _, address := range addresses {
		attempt, cancel := context.WithTimeout(ctx, max(addressTimeout, dialTimeout/time.Duration(len(addresses))))
		var conn net.Conn
		if to := netip.AddrPortFrom(address, port); n.proxy != nil && n.isPublic(address) {
			conn, err = n.dialByProxy(attempt, to.String())
		} else {
			conn, err = n.Dial(attempt, to)
		}
		cancel()
		if err == nil {
			return conn, nil
		}
		if failure := new(net.OpError); errors.As(err, &failure) {
			err = failure.Err
		}
	}
	return nil, err
}

func (n *Network) addressesOf(ctx context.Context, given netip.Addr, name string) ([]netip.Addr, error) {
	if !given.IsValid() {
		given, _ = netip.ParseAddr(name)
	}
	if given.IsValid() {
		return []netip.Addr{given.Unmap()}, nil
	}
	addresses, err := n.Resolve(ctx, name)
	if failure := new(net.DNSError); errors.As(err, &failure) {
		if failure.IsNotFound {
			return nil, errors.New("look up its name: no such host")
		}
		return nil, errors.New("look up its name: the resolver failed")
	}
	for i := range addresses {
		addresses[i] = addresses[i].Unmap()
	}
	// Many hosts have an IPv6 route that leads nowhere.
	slices.SortStableFunc(addresses, func(a, b netip.Addr) int { return a.BitLen() - b.BitLen() })
	return addresses, err
}

package config

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/carrel-vm/carrel/desktop/egress/rules"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/yamlfile"
)

// Egress is the operator's part in what sessions can reach. It allows nothing by itself: a session needs a rule too.
type Egress struct {
	// Internal services that rules may name. A key is a name, a wildcard or NAME:PORT. A value is an address, or an
	// object with the fields below.
	Hosts map[string]Host `yaml:"hosts"`
	// Addresses and CIDRs, beside public ones, that rules may lead to.
	Private []string `yaml:"private"`
	// ADDRESS:PORT of the DNS server that the gateway asks. By default it is the host's own.
	Resolver string `yaml:"resolver"`
	// The URL of a proxy through which the gateway reaches public hosts: `http://`, `https://` or `socks5://`, with
	// `USER:PASSWORD@` if it needs them.
	Proxy string `yaml:"proxy"`
	// More certificates, in PEM, for the gateway and the guests to trust.
	CAFile string `yaml:"ca_file"`
	// The most that one session may have open.
	Connections int `yaml:"connections"`
	// Open the public internet to every E2B sandbox whose request has `allow_internet_access: true`, which some of
	// E2B's SDKs send unasked.
	E2BInternet bool `yaml:"e2b_internet"`
	// Let anyone who knows its address reach the ports of an E2B sandbox, unless it has `allowPublicTraffic: false`.
	E2BPublicPorts bool `yaml:"e2b_public_ports"`
	// The egress rules for building E2B's templates: for their commands, and to pull their base. Default: the public
	// internet with `e2b_internet`, and otherwise none.
	E2BBuilds []string `yaml:"e2b_builds"`
}

// Host is an entry of Egress.Hosts. In YAML, one that has only an address is that string.
type Host struct {
	// The name or address to dial, with a port if that differs from the one that the guest asks for.
	Address string `yaml:"address"`
	// Only for these ports. By default, for all.
	Ports []int `yaml:"ports"`
	// Only for these tenants. By default, for all.
	Tenants []string `yaml:"tenants"`
}

// UnmarshalYAML implements yaml.Unmarshaler.
func (h *Host) UnmarshalYAML(node *yaml.Node) error {
	type plain Host
	if node.Kind == yaml.ScalarNode {
		return node.Decode(&h.Address)
	}
	return node.Decode((*plain)(h))
}

func parseRange(text string) (netip.Prefix, error) {
	if address, err := netip.ParseAddr(text); err == nil {
		return address.Prefix(address.BitLen())
	}
	return netip.ParsePrefix(text)
}

// PrivateRanges is Private, which has been checked.
func (e Egress) PrivateRanges() []netip.Prefix {
	ranges := make([]netip.Prefix, len(e.Private))
	for i, text := range e.Private {
		ranges[i], _ = parseRange(text)
	}
	return ranges
}

func (e *Egress) check(source yamlfile.Document) error {
	seen := map[string]bool{}
	for key, host := range e.Hosts {
		err := checkHostKey(key, seen)
		if err == nil {
			err = host.check()
		}
		if err != nil {
			return source.At(fmt.Errorf("egress.hosts %s: %w", proto.Quote(key), err), "egress", "hosts", key)
		}
	}
	for i, text := range e.Private {
		if _, err := parseRange(text); err != nil {
			err := fmt.Errorf("egress.private %s must be an address or a CIDR", proto.Quote(text))
			return source.At(err, "egress", "private", i)
		}
	}
	if address, err := netip.ParseAddr(e.Resolver); err == nil {
		e.Resolver = netip.AddrPortFrom(address, 53).String()
	} else if _, err := netip.ParseAddrPort(e.Resolver); e.Resolver != "" && err != nil {
		err := fmt.Errorf("egress.resolver %s must be ADDRESS or ADDRESS:PORT", proto.Quote(e.Resolver))
		return source.At(err, "egress", "resolver")
	}
	if e.Proxy != "" && !isProxyURL(e.Proxy) {
		// It is not quoted, since it may have a password.
		err := errors.New("egress.proxy must be like http://HOST:PORT, https://HOST:PORT or socks5://HOST:PORT, " +
			"with any @, : or / in its password written as %40, %3A or %2F")
		return source.At(err, "egress", "proxy")
	}
	if e.Connections < 1 || e.Connections > 1<<16 {
		err := fmt.Errorf("egress.connections is %d, and must be from 1 to 65536", e.Connections)
		return source.At(err, "egress", "connections")
	}
	return nil
}

func isProxyURL(text string) bool {
	proxy, err := url.Parse(text)
	return err == nil && slices.Contains([]string{"http", "https", "socks5"}, proxy.Scheme) &&
		proxy.Hostname() != "" && strings.Trim(proxy.Path, "/") == ""
}

func (h Host) check() error {
	name := h.Address
	ports := slices.Clone(h.Ports)
	if host, text, err := net.SplitHostPort(h.Address); err == nil {
		port, _ := strconv.Atoi(text) // What is not a number gives a port that is refused below.
		name = host
		ports = append(ports, port)
	}
	_, addressErr := netip.ParseAddr(name)
	_, nameErr := rules.ParseName(name)
	isHost := addressErr == nil || nameErr == nil
	hasBadPort := slices.ContainsFunc(ports, func(port int) bool { return port < 1 || port > 65535 })
	if !isHost || hasBadPort {
		return fmt.Errorf("its address %s must be HOST or HOST:PORT, and its ports from 1 to 65535",
			proto.Quote(h.Address))
	}
	return nil
}

// checkHostKey checks a key of egress.hosts, and adds it to those seen.
func checkHostKey(key string, seen map[string]bool) error {
	pattern, err := rules.ParsePattern(key)
	switch {
	case err != nil:
		return err
	case pattern.Name == "":
		return errors.New("it must be a name; egress.private opens addresses")
	case seen[pattern.String()]:
		return errors.New("it is there twice, in different spellings")
	}
	seen[pattern.String()] = true
	return nil
}

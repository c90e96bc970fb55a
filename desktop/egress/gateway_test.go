package egress

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"
	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/desktop/config"
	"github.com/carrel-vm/carrel/proto"
)

func TestNoNameLeadsToAnAddressThatIsNotPublic(t *testing.T) {
	w := newWorld(t, `"*.example"`)
	w.dns = map[string][]string{}
	for i, address := range strings.Fields(ownAddress + ` 127.0.0.1 127.8.8.8 0.0.0.0 10.1.2.3 172.31.0.1
		192.168.1.1 169.254.169.254 100.100.100.200 168.63.129.16 192.0.0.192
		198.18.0.2 224.0.0.1 255.255.255.255 ::1 :: fe80::1 fd00:ec2::254
		::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::a9fe:a9fe 2002:a00:1:: 2001:0:a00:1::`) {
		name := fmt.Sprintf("host%d.example", i)
		w.locked(func() { w.dns[name+"."] = []string{address} })
		for _, scheme := range []string{"http://", "https://"} {
			answer := w.get(scheme + name)
			require.Regexp(t, "^403 .*not public", answer, address)
			require.NotContains(t, answer, address+" ")
		}
	}
	require.Empty(t, w.dialled)

	w.locked(func() { w.dns["mixed.example."] = []string{"10.0.0.1", "2606:4700::1", "93.184.0.2"} })
	require.Regexp(t, "^502 .*sends nothing there", w.get("https://mixed.example"))
	require.Equal(t, []string{"93.184.0.2:443", "[2606:4700::1]:443"}, w.dialled)
	require.Regexp(t, "^502 .*no such host", w.get("http://missing.example"))
}

func TestPrivateAddressesTakeTheOperatorAndARuleThatNamesThem(t *testing.T) {
	w := newWorld(t, `"public:*"`, func(c *config.Egress) {
		c.Private = []string{"10.1.0.0/16"}
		c.Hosts["db.test"] = config.Host{Address: "10.9.9.9", Ports: []int{22}}
		c.Hosts["theirs.test"] = config.Host{Address: "10.9.9.8", Tenants: []string{"theirs"}}
	})
	w.dns = map[string][]string{"inside.example.": {"10.1.0.7"}}
	reached := func() (dialled []string) {
		const addresses = `10.1.0.1:22 10.2.0.1:22 169.254.169.254:22 198.18.0.1:22 93.184.0.2:22 240.1.2.3:22
			inside.example:22 db.test:22 db.test:23 theirs.test:22`
		for _, address := range strings.Fields(addresses) {
			_, err := w.dialContext(t.Context(), "", address)
			require.ErrorContains(t, err, "refused", address)
		}
		w.locked(func() { dialled, w.dialled = w.dialled, nil })
		return dialled
	}
	require.Equal(t, []string{"93.184.0.2:22"}, reached())
	require.Regexp(t, "^403 ", w.get("http://a.test"), "the public internet has no internal service")
	w.allow(`"0.0.0.0/0:22", "*.example:22", "*.test:22-23"`)
	require.Equal(t, []string{"10.1.0.1:22", "93.184.0.2:22", "10.1.0.7:22", "10.9.9.9:22"}, reached())

	for rule, reason := range map[string]string{
		"169.254.169.254": "egress.private",
		"10.2.0.0/16":     "egress.private",
		"localhost:80":    "the session",
		"pypi":            "preset:pypi",
		"pubic":           `"public"`,
	} {
		_, err := w.network.Parse(proto.Allow(rule).Allow)
		require.ErrorContains(t, err, reason)
	}
}

func TestDNSAnswersAllowedNamesAndAsksNoOne(t *testing.T) {
	w := newWorld(t, `"a.example"`)
	first := w.ask("a.example", dns.TypeA).Answer[0].(*dns.A).A
	require.Equal(t, first, w.ask("A.Example", dns.TypeA).Answer[0].(*dns.A).A)
	for _, kind := range []uint16{dns.TypeAAAA, dns.TypeTXT, dns.TypeHTTPS} {
		reply := w.ask("a.example", kind)
		require.Equal(t, []int{dns.RcodeSuccess, 0}, []int{reply.Rcode, len(reply.Answer)})
		require.Equal(t, dns.RcodeNameError, w.ask("x.a.example", kind).Rcode)
	}
	require.Equal(t, dns.RcodeNameError, w.ask(`x\.a.example`, dns.TypeA).Rcode)
	require.Empty(t, w.resolved)
	want := Decision{
		Outcome: Denied,
		Kind:    "dns",
		Host:    "x.a.example",
		Reason:  "no rule allows it",
		Allow:   "x.a.example",
		Count:   1,
	}
	require.Equal(t, want, w.journal()[0])
}

func TestANameThatDisagreesIsRefused(t *testing.T) {
	w := newWorld(t, `"a.test", "b.test", "a.test:8080", "a.test:8443"`)
	for _, port := range []string{"443", "8443"} {
		w.tls.ServerName = "b.test"
		require.ErrorContains(t, tls.Client(w.dial("a.test:"+port), w.tls).Handshake(), "access denied")
		w.tls.ServerName = "A.test"
		conn := tls.Client(w.dial("a.test:"+port), w.tls)
		require.NoError(t, conn.Handshake())
		passed := conn.ConnectionState().PeerCertificates[0].Issuer.CommonName == "Mock authority"
		require.Equal(t, port != "443", passed)
	}
	const good = "GET /good HTTP/1.1\r\nHost: a.test\r\n\r\n"
	const bad = "GET /bad HTTP/1.1\r\nHost: b.test\r\nConnection: close\r\n\r\n"
	for _, address := range []string{"a.test:80", "a.test:8080"} {
		require.Regexp(t, `(?s)200 OK.*403 Forbidden.*Host header is "b.test"`, w.talk(address, good+bad))
		require.Contains(t, w.talk(address, strings.Split(bad, "")...), "403 Forbidden")
		for _, sly := range []string{
			"\r\n" + bad,
			strings.Replace(bad, "GET", "get", 1),
			strings.Replace(bad, " /bad ", "  /bad  ", 1),
			"GET http://b.test/bad HTTP/1.1\r\nHost: a.test\r\nConnection: close\r\n\r\n",
			"CONNECT a.test:80 HTTP/1.1\r\nHost: a.test\r\nConnection: close\r\n\r\n",
		} {
			require.Regexp(t, "^HTTP/1.1 40[03] ", w.talk(address, sly), sly)
		}
		requests := w.plain.Take()
		require.Len(t, requests, 1)
		require.Equal(t, "/good", requests[0].Target)
	}
}

func TestPlainTCPWorksWhoeverSpeaksFirst(t *testing.T) {
	w := newWorld(t, `"greets.test:25", "echo.test:7", "echo.test", {"host": "greets.test:443", "raw": true}`)
	for _, address := range []string{"greets.test:25", "greets.test:443"} {
		line, err := bufio.NewReader(w.dial(address)).ReadString('\n')
		require.NoError(t, err)
		require.Equal(t, "220 hello\n", line)
	}
	for _, text := range []string{
		"hello there",
		"\x00\x01",
		"\x16",
		"PING\r\n",
		strings.Repeat("x", 3<<20),
		"a " + strings.Repeat("x", 200<<10),
	} {
		conn := w.dial("echo.test:7")
		go func() { _, _ = io.WriteString(conn, text) }()
		got := make([]byte, len(text))
		_, err := io.ReadFull(conn, got)
		require.NoError(t, err)
		require.True(t, text == string(got))
		require.NoError(t, conn.CloseWrite())
		rest, err := io.ReadAll(conn)
		require.NoError(t, err)
		require.Equal(t, "bye", string(rest), "each direction ends on its own")
	}
	require.Empty(t, w.talk("echo.test:443", "SSH-2.0-x\r\n"), "a web port takes only HTTP and TLS")
}

func TestADenialIsReadable(t *testing.T) {
	w := newWorld(t, `"a.test"`)
	const text = "403 Carrel's egress policy denied GET a.test:8443/x: no rule allows it. " +
		"To allow it: carrel egress ID --allow a.test:8443\n"
	require.Equal(t, text, w.get("https://a.test:8443/x?token=1"))
	require.Equal(t, text, w.get("http://a.test:8443/x"))
	require.Regexp(t, "^403 .*93.184.0.2", w.get("http://93.184.0.2/"))
	for _, address := range []string{"a.test:22", "a.test:5432", "93.184.0.2:443"} {
		_, err := w.dialContext(t.Context(), "", address)
		require.ErrorContains(t, err, "refused")
	}
	_, err := w.dial("a.test:7000").Read(make([]byte, 1))
	require.ErrorContains(t, err, "reset")
	require.Zero(t, w.plain.Connections.Load()+w.secure.Connections.Load())
	require.Empty(t, w.dialled)
}

func TestWithdrawnConnectionsAreCutAndOthersAreNot(t *testing.T) {
	w := newWorld(t, `"echo.test:7", "a.test", "b.test", `+
		`{"host": "c.test", "paths": ["/stream"]}, {"host": "d.test", "paths": ["/stream"]}`)
	gone, kept := w.dial("echo.test:7"), w.stream("POST", "https://b.test/stream", nil)
	streams := []io.Reader{gone}
	for _, url := range []string{"https://a.test", "http://a.test", "https://c.test", "https://d.test"} {
		streams = append(streams, w.stream("GET", url+"/stream", nil))
	}
	w.allow(`{"host": "a.test", "paths": ["/other"]}, "b.test", {"host": "c.test", "paths": ["/other"]}`)
	for i, stream := range streams {
		_, err := io.ReadAll(stream)
		require.Error(t, err, i)
		require.NotContains(t, err.Error(), "imeout", i)
	}
	_, err := io.ReadFull(kept, make([]byte, len("first\n")))
	require.NoError(t, err)
	require.Equal(t, "200 hello from b.test", w.get("https://b.test"))
	require.EqualValues(t, 4, w.secure.Connections.Load(), "the connection to b.test was used again")
}

func TestAFloodIsBoundedAndCounted(t *testing.T) {
	w := newWorld(t, `"echo.test:7"`, func(c *config.Egress) { c.Connections = 20 })
	var open []net.Conn
	for range 500 {
		if conn, err := w.dialContext(t.Context(), "", "echo.test:7"); err == nil {
			open = append(open, conn)
		}
	}
	require.Len(t, open, 20)
	for i := range 2000 {
		w.ask(fmt.Sprint("name", i, ".example"), dns.TypeA)
	}
	decisions, counts := w.journal(), map[string]int{}
	for _, d := range decisions {
		counts[d.Outcome] += d.Count
	}
	require.Equal(t, map[string]int{Allowed: 20, Denied: 2480}, counts)
	require.Less(t, len(decisions), 1000)

	for _, conn := range open {
		require.NoError(t, conn.Close())
	}
	require.Eventually(t, func() bool { return len(w.link.Load().tcpStack().connections) == 0 }, time.Minute, time.Millisecond)
}

func TestAddressesAreKeptAndBounded(t *testing.T) {
	stored := Ledger{Addresses: {}}
	keep := func(book, key string, value int64) error {
		stored[book][key] = value
		if value == 0 {
			delete(stored[book], key)
		}
		return nil
	}
	l := newLedger(nil, keep)
	l.newNames.SetLimit(1e9)
	used, err := l.address("used.test", netip.Addr.IsLoopback)
	require.NoError(t, err)
	for i := range maxNames + 50 {
		_, err := l.address(fmt.Sprint(i, ".test"), netip.Addr.IsLoopback)
		require.NoError(t, err)
		again, _ := l.address("used.test", netip.Addr.IsLoopback)
		require.Equal(t, used, again)
	}
	require.Len(t, stored[Addresses], maxNames)
	require.Equal(t, l.copy()[Addresses], newLedger(stored, keep).copy()[Addresses])

	require.NoError(t, l.adopt(map[string]int64{"clash.test": stored[Addresses]["used.test"]}))
	moved, _ := l.address("used.test", netip.Addr.IsLoopback)
	require.NotEqual(t, used, moved)
	require.Equal(t, l.copy()[Addresses], stored[Addresses])
}

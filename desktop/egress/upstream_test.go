package egress

import (
	"bufio"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/desktop/config"
)

// companyProxy tells where it is asked to connect, and then greets as a host would, in the same write as its answer.
func companyProxy(t *testing.T, scheme string) (url string, asked chan string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	asked = make(chan string, 16)
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			in := bufio.NewReader(conn)
			var to, answer string
			if scheme == "socks5" {
				to, answer = readSOCKS(conn, in)
			} else {
				to, answer = readConnect(in)
			}
			asked <- to
			_, _ = io.WriteString(conn, answer+"hello from "+to)
			_ = conn.Close()
		}
	}()
	return scheme + "://ann:pa%40ss@" + listener.Addr().String(), asked
}

func readConnect(in *bufio.Reader) (to, answer string) {
	request, err := http.ReadRequest(in)
	if err != nil {
		return "", ""
	}
	isKnown := request.Header.Get("Proxy-Authorization") == "Basic "+base64.StdEncoding.EncodeToString([]byte("ann:pa@ss"))
	if request.Method != http.MethodConnect || !isKnown || request.Host == "refused.example:443" {
		return request.Host, "HTTP/1.1 403 No\r\n\r\n"
	}
	return request.Host, "HTTP/1.1 200 OK\r\n\r\n"
}

func readSOCKS(conn net.Conn, in *bufio.Reader) (to, answer string) {
	take := func(count int) []byte {
		data := make([]byte, count)
		_, _ = io.ReadFull(in, data)
		return data
	}
	counted := func() string { return string(take(int(take(1)[0]))) }
	take(1)
	counted()
	_, _ = conn.Write([]byte{5, 2})
	take(1)
	if counted() != "ann" || counted() != "pa@ss" {
		return "", ""
	}
	_, _ = conn.Write([]byte{1, 0})
	if isName := take(4)[3] == 3; isName {
		to = counted()
	} else {
		to = net.IP(take(4)).String()
	}
	return fmt.Sprint(to, ":", binary.BigEndian.Uint16(take(2))), "\x05\x00\x00\x01\x00\x00\x00\x00\x00\x00"
}

func TestACompanysProxyCarriesWhatIsPublicAndNothingElse(t *testing.T) {
	for _, scheme := range []string{"http", "socks5"} {
		t.Run(scheme, func(t *testing.T) {
			proxy, asked := companyProxy(t, scheme)
			w := newWorld(t, `"public:*", "named.example:25", "unknown.example:25", "inside.example:25", "greets.test:25"`,
				func(e *config.Egress) { e.Proxy = proxy })
			w.dns = map[string][]string{
				"named.example.": {"93.184.0.2"}, "any.example.": {"93.184.0.3"},
				"inside.example.": {"10.0.0.1"}, "other.example.": {"10.0.0.2"},
			}
			require.Equal(t, "hello from named.example:25", w.talk("named.example:25"))
			require.Equal(t, "hello from unknown.example:25", w.talk("unknown.example:25"), "only the proxy may have DNS")
			require.Equal(t, "hello from 93.184.0.3:25", w.talk("any.example:25"), "the address that was checked")
			require.Len(t, asked, 3)

			for _, address := range []string{"inside.example:25", "other.example:25", "unresolved.example:25"} {
				_, err := w.dialContext(t.Context(), "", address)
				require.Error(t, err, address)
			}
			greeting, err := bufio.NewReader(w.dial("greets.test:25")).ReadString('\n')
			require.NoError(t, err)
			require.Equal(t, "220 hello\n", greeting)
			require.Len(t, asked, 3)
			require.Empty(t, w.dialled)
		})
	}
}

func TestAProxysRefusalReachesTheGuestWithoutItsAddress(t *testing.T) {
	proxy, _ := companyProxy(t, "http")
	w := newWorld(t, `"refused.example"`, func(e *config.Egress) { e.Proxy = proxy })
	said := w.get("https://refused.example/")
	require.Contains(t, said, "the server's egress.proxy did not connect: it answered 403 Forbidden")
	require.NotContains(t, said, "127.0.0.1")
}

//go:build vm && full

package e2e

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/test/rig"
	"github.com/carrel-vm/carrel/test/rig/mock"
)

const javaClient = `
public class Get {
	public static void main(String[] args) throws Exception {
		System.out.print(new String(java.net.URI.create("https://a.test").toURL().openStream().readAllBytes()));
	}
}`

func TestFullClientsWithRootsOfTheirOwnWorkOverEndedTLS(t *testing.T) {
	t.Parallel()
	o := newOutside(t, "")
	b := create(t, o.Server, proto.CreateSession{
		Image:  rig.ClientsImage,
		Shape:  proto.Shape{MemoryMB: 2048},
		Access: proto.Access{Egress: new(proto.Allow("a.test"))},
	})
	const hello = "hello from a.test"

	b.run("wget, which uses GnuTLS", func(t *testing.T, b *box) {
		require.Equal(t, hello, b.sh("wget -qO- https://a.test"))
	})
	b.run("Java", func(t *testing.T, b *box) {
		b.sh("cat >Get.java <<'END'%s\nEND\njavac -J-XX:TieredStopAtLevel=1 Get.java", javaClient)
		require.Equal(t, hello, b.sh("java Get 2>&1"), "it needs no variable, and so announces none")
		require.Equal(t, hello, b.sh("java -Djavax.net.ssl.trustStore=/etc/carrel/bundle.jks Get"),
			"as one that is installed later is told")
	})
	for _, browser := range []string{"chromium --headless", "chromium-headless-shell"} {
		b.run(browser, func(t *testing.T, b *box) {
			require.Contains(t, b.sh("%s --disable-gpu --disable-background-networking --dump-dom https://a.test", browser),
				hello)
		})
	}
	require.NotContains(t, b.decisions(), "ok tls a.test:443", "none was passed through")
}

func TestFullContainersWorkOverEndedTLS(t *testing.T) {
	t.Parallel()
	o := newOutside(t, "")
	o.secure.Mux.Handle("/v2/", mock.Registry())
	b := create(t, o.Server, proto.CreateSession{
		Image:  rig.EnginesImage,
		Shape:  proto.Shape{MemoryMB: 1024},
		Access: proto.Access{Egress: new(proto.Allow("a.test"))},
	})
	// The image has curl, and no roots at all.
	b.sh(`mkdir -p root/bin; cp /bin/busybox root/bin/sh; cp -L --parents /usr/bin/curl $(ldd /usr/bin/curl | grep -o '/[^ ]*') root
		tar -C root -cf box.tar .; until sudo docker info >/dev/null; do sleep 1; done`)
	const hello, fetch = "hello from a.test", "/usr/bin/curl -fsS https://a.test"

	for _, engine := range []string{"docker", "podman"} {
		b.run(engine, func(t *testing.T, b *box) {
			b.sh("sudo %s import box.tar box", engine)
			require.Equal(t, hello, b.sh("sudo %s run --rm --read-only box %s", engine, fetch))
			b.sh("sudo %s run -d --name kept box /bin/sh -c 'sleep 1d'", engine)
			require.Equal(t, hello, b.sh("sudo %s exec kept %s", engine, fetch))

			b.sh("mkdir -p build; printf 'FROM box\\nRUN %s >/said\\n' >build/Dockerfile; sudo %s build -t a.test/%[2]s build", fetch, engine)
			require.Equal(t, hello, b.sh("sudo %s run --rm a.test/%[1]s /bin/sh -c 'cat /said'", engine))
			require.NotContains(t, b.sh("sudo %s image inspect a.test/%[1]s", engine), "carrel-trust",
				"what is built does not trust the gateway")
			// The engines themselves are written in Go.
			b.sh("sudo %s push a.test/%[1]s", engine)
			// Docker's firewall drops what other engines' containers send.
			b.sh("sudo iptables -P FORWARD ACCEPT")
		})
	}
	require.NotContains(t, b.decisions(), "ok tls a.test:443", "none was passed through")
}

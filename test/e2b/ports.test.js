// The server of these tests has e2b_public_ports.
import assert from "node:assert/strict";
import { test } from "node:test";

import { Sandbox } from "e2b";

import { eventually, lasting, native, owned, visit } from "./support.js";

const echoHost = `python3 -c "
import http.server as h
class Echo(h.BaseHTTPRequestHandler):
    def do_GET(self): self.send_response(200); self.end_headers(); self.wfile.write(self.headers['Host'].encode())
h.HTTPServer(('', 8000), Echo).serve_forever()"`;

test("a port is public only if the operator and the sandbox both allow it", async (t) => {
  const open = owned(t, await Sandbox.create({ ...lasting, network: { maskRequestHost: "localhost:${PORT}" } }));
  await open.commands.run(echoHost, { background: true, timeoutMs: 0 });
  await eventually(() => visit(open.getHost(8000)), [200, "localhost:8000"]);
  const [child] = await open.fork();
  assert.deepEqual(await visit(owned(t, child).getHost(8000)), [200, "localhost:8000"]);

  await native("DELETE", `/sessions/${open.sandboxId}/links`);
  assert.equal((await visit(open.getHost(8000)))[0], 403);
  assert.equal((await visit(open.getHost(8000), { "e2b-traffic-access-token": open.trafficAccessToken }))[0], 200);
  assert.equal((await visit(open.getHost(8000), { "e2b-traffic-access-token": child.trafficAccessToken }))[0], 401);

  const closed = owned(t, await Sandbox.create({ ...lasting, network: { allowPublicTraffic: false } }));
  assert.equal((await visit(closed.getHost(8000)))[0], 403);
  await closed.kill();
  assert.match((await visit(closed.getHost(8000))).join(), /^502,.*The sandbox was not found/);
});

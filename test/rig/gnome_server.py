"""Answers a few of the routes of OSWorld's guest server, in the stand-in for its disk."""

import json
import subprocess
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Routes(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.answer(200 if self.path == "/terminal" else 404, {"output": None})

    def do_POST(self) -> None:
        if not self.path.endswith("/execute"):
            self.answer(404, {})
            return
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        ran = subprocess.run(request["command"], shell=request.get("shell", False), capture_output=True, text=True, check=False)
        self.answer(200, {"status": "success", "output": ran.stdout, "error": ran.stderr, "returncode": ran.returncode})

    def answer(self, status: int, value: object) -> None:
        body = json.dumps(value).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


ThreadingHTTPServer(("", 5000), Routes).serve_forever()

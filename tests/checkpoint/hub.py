"""A stand-in for Hugging Face on loopback, which serves one folder as `acme/tiny`."""

import hashlib
import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

COMMIT = "a" * 40


class Hub(ThreadingHTTPServer):
    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.files = {path.name: path.read_bytes() for path in folder.iterdir()}
        self.failing = set()  # files whose download fails
        self.seen = []  # (path, user agent)
        self.url = f"http://127.0.0.1:{self.server_port}"


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path, files = self.path.partition("?")[0], self.server.files
        self.server.seen.append((path, self.headers["User-Agent"]))
        name = path.rpartition("/")[2]
        if "acme/gated" in path:
            self._send(403, b"{}", {"X-Error-Code": "GatedRepo"})
        elif "acme/tiny" not in path:
            self._send(404, b"{}", {"X-Error-Code": "RepoNotFound"})
        elif "/tree/" in path:
            entries = [{"type": "file", "path": n, "size": len(b), "oid": _hash(b)} for n, b in files.items()]
            self._send(200, json.dumps(entries).encode())
        elif path.startswith("/api/"):
            listing = {"id": "acme/tiny", "sha": COMMIT, "siblings": [{"rfilename": n} for n in files]}
            self._send(200, json.dumps(listing).encode())
        elif name in self.server.failing and self.command == "GET":
            self._send(400, b"{}")
        else:
            self._send(200, files[name], {"ETag": f'"{_hash(files[name])}"', "X-Repo-Commit": COMMIT})

    do_HEAD = do_GET

    def _send(self, status, body, headers=None):
        self.send_response(status)
        for key, value in {"Content-Length": str(len(body)), **(headers or {})}.items():
            self.send_header(key, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


def _hash(data):
    return hashlib.sha1(data).hexdigest()

"""A stand-in for Hugging Face on loopback, which serves one folder as `acme/tiny`."""

import hashlib
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants

COMMIT = "a" * 40


class Hub(ThreadingHTTPServer):
    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.commits = {COMMIT: {path.name: path.read_bytes() for path in folder.iterdir()}}
        self.branches = {"main": COMMIT}
        self.others = {}  # more repositories, each with the files of its one commit
        self.failing = set()  # files whose download fails
        self.garbled = set()  # files that arrive with a wrong byte
        self.stalling = set()  # files that never arrive
        self.stalling_midway = set()  # files of which only the first half arrives
        self.stalled, self.closing = threading.Event(), threading.Event()
        self.seen = []  # (path, user agent)
        self.sent = []  # files
        self.url = f"http://127.0.0.1:{self.server_port}"

    @property
    def files(self):
        return self.commits[self.branches["main"]]

    def commit(self, changes, branch="main"):
        commit = f"{len(self.commits):040}"
        self.commits[commit] = self.files | changes
        self.branches[branch] = commit
        return commit


@contextmanager
def offline():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(constants, "HF_HUB_OFFLINE", True)
        yield


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, self.path.partition("?")[0]
        hub.seen.append((path, self.headers["User-Agent"]))
        if "acme/gated" in path:
            return self._send(403, b"{}", {"X-Error-Code": "GatedRepo"})
        if not (repository := next((name for name in ("acme/tiny", *hub.others) if name in path), None)):
            return self._send(404, b"{}", {"X-Error-Code": "RepoNotFound"})
        route, revision, name = [*path.partition(f"{repository}/")[2].split("/", 2), "", ""][:3]
        commit = COMMIT if repository in hub.others else hub.branches.get(revision or "main", revision)
        if (files := hub.others.get(repository) or hub.commits.get(commit)) is None:
            return self._send(404, b"{}", {"X-Error-Code": "RevisionNotFound"})
        if route == "tree":
            return self._send(200, json.dumps([_entry(*file) for file in files.items()]).encode())
        if route != "resolve":
            return self._send(200, json.dumps({"id": repository, "sha": commit}).encode())
        if name not in files:
            return self._send(404, b"{}", {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        entry, body = _entry(name, files[name]), files[name]
        if self.command == "GET":
            hub.sent.append(name)
            if name in hub.failing:
                return self._send(400, b"{}")
            if name in hub.stalling:
                hub.stalled.set()
                return hub.closing.wait()
            if name in hub.stalling_midway:
                self._send(200, body[: len(body) // 2], {"Content-Length": str(len(body))})
                return hub.closing.wait()
            if name in hub.garbled:
                body = body[:-1] + bytes([body[-1] ^ 1])
        return self._send(200, body, {"ETag": f'"{entry.get("lfs", entry)["oid"]}"', "X-Repo-Commit": commit})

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


def _entry(name, data):
    oid = hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()
    entry = {"type": "file", "path": name, "size": len(data), "oid": oid}
    if name.endswith((".safetensors", ".gguf")):
        entry["lfs"] = {"oid": hashlib.sha256(data).hexdigest(), "size": len(data), "pointerSize": 1}
    return entry

"""A loopback server with the read-only endpoints of the Hugging Face hub, for one repository."""

import hashlib
import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

REPOSITORY, COMMIT = "owner/model", "c0ffee" + "0" * 34


class FakeHub(ThreadingHTTPServer):
    """Serves `files`, a dict from path to content, at the revisions main, v1 and `COMMIT`."""

    def __init__(self, files):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.files, self.request_count, self.downloads = files, 0, []


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def send_content(self, content, status=200, error_code=""):
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.send_header("ETag", hashlib.sha1(content).hexdigest())
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("X-Error-Code", error_code)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content)

    def do_GET(self):
        hub, path = self.server, unquote(urlsplit(self.path).path).removeprefix("/api/models")
        hub.request_count += 1
        if not f"{path}/".startswith(f"/{REPOSITORY}/"):
            return self.send_content(b"", 404, "RepoNotFound")
        match path.split("/")[3:]:
            case [_, revision, *_] if revision not in ("main", "v1", COMMIT):
                self.send_content(b"", 404, "RevisionNotFound")
            case ["tree", _]:
                entries = [
                    {"type": "file", "path": name, "size": len(content), "oid": "0" * 40}
                    for name, content in hub.files.items()
                ]
                self.send_content(json.dumps(entries).encode())
            case ["resolve", _, *parts]:
                if self.command == "GET":
                    hub.downloads.append("/".join(parts))
                self.send_content(hub.files["/".join(parts)])
            case _:
                self.send_content(json.dumps({"id": REPOSITORY, "sha": COMMIT}).encode())

    do_HEAD = do_GET

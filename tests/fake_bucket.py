"""As much of Cloud Storage's JSON API as gcsfs and TensorStore use, in memory and on loopback.

As in the real one, there are no directories, an object appears atomically, and each write
has a new generation that requests can be conditional on.
"""

import functools
import itertools
import json
import re
import threading
from contextlib import contextmanager, suppress
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

import pytest

_ROUTE = re.compile(r"(?:/upload|/download)?/storage/v1/b/([^/]+)/o(?:/(.+))?")
_MESSAGES = {
    400: "The fake does not know this request.",
    401: "Anonymous caller does not have access to the Google Cloud Storage bucket.",
    403: "someone@example.com does not have access to the Google Cloud Storage bucket.",
    404: "Not Found",
    412: "At least one of the pre-conditions you specified did not hold.",
    416: "The requested range cannot be satisfied.",
}


def _json(content, status=200):
    return status, {"Content-Type": "application/json"}, json.dumps(content).encode()


def _error(status):
    return _json({"error": {"code": status, "message": _MESSAGES[status]}}, status)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):  # gcsfs drops requests that it no longer needs.
            super().handle()

    def _serve(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with self.server.turn:
            status, headers, content = self.server.answer(
                self.command, self.path, self.headers, body
            )
        self.send_response_only(status)
        always = {"Content-Length": len(content), "Date": formatdate(usegmt=True)}
        for name, value in (headers | always).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = _serve


class Storage(ThreadingHTTPServer):
    """It has one bucket, called "bucket"."""

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.address = f"127.0.0.1:{self.server_port}"
        self.turn = threading.RLock()
        self.objects = {}  # name: (generation, content)
        self.refusals = {}  # HTTP method: status
        self.refused = 0
        self.unknown = []  # other requests, such as to create a bucket or for credentials
        self._uploads, self._numbers = {}, itertools.count(1)

    def put(self, name, content):
        with self.turn:
            self.objects[name] = next(self._numbers), content

    def contents(self, directory):
        with self.turn:
            return {
                name.removeprefix(f"{directory}/"): content
                for name, (_, content) in self.objects.items()
                if name.startswith(f"{directory}/")
            }

    def answer(self, method, target, headers, body):
        url = urlsplit(target)
        route, query = _ROUTE.fullmatch(url.path), dict(parse_qsl(url.query))
        if route and route[1] != "bucket":
            return _error(404)
        if method in self.refusals:
            self.refused += 1
            return _error(self.refusals[method])
        match method, route and unquote(route[2] or ""), query.get("uploadType"):
            case "GET", "", None:
                return self._list(query)
            case "GET", str(name), None:
                return self._unmet(name, query) or self._read(name, query, headers["Range"])
            case "DELETE", str(name), None:
                unmet = self._unmet(name, query)
                return unmet or ((204, {}, b"") if self.objects.pop(name, None) else _error(404))
            case "POST", "", "media":
                return self._write(query, body)
            case "POST", "", "multipart":
                parts = body.split(b"--" + headers.get_boundary().encode())[1:3]
                about, content = (part.partition(b"\n\n")[2][:-1] for part in parts)
                return self._write(query | json.loads(about), content)
            case "POST" | "PUT", "", "resumable":
                return self._resume(target, query, headers["Content-Range"], body)
        self.unknown.append((method, target))
        return _error(400)

    def _described(self, name):
        generation, content = self.objects[name]
        numbers = {"generation": str(generation), "metageneration": "1", "size": str(len(content))}
        times = dict.fromkeys(("timeCreated", "updated"), "2020-01-01T00:00:00.000Z")
        return {"kind": "storage#object", "bucket": "bucket", "name": name, **numbers, **times}

    def _unmet(self, name, query):
        generation = str(self.objects.get(name, [0])[0])
        if query.get("generation", generation) != generation:
            return _error(404)
        if query.get("ifGenerationMatch", generation) != generation:
            return _error(412)
        if name in self.objects and query.get("ifGenerationNotMatch") == generation:
            return 304, {}, b""
        return None

    def _list(self, query):
        prefix, delimiter = query.get("prefix", ""), query.get("delimiter")
        found = {}  # name: whether it stands for the objects below it
        for name in sorted(name for name in self.objects if name.startswith(prefix)):
            rest = name.removeprefix(prefix)
            head, cut, _ = rest.partition(delimiter) if delimiter else (rest, "", "")
            found[prefix + head + cut] = bool(cut)
        start = max(query.get("pageToken", ""), query.get("startOffset", ""))
        names = [name for name in found if start <= name < query.get("endOffset", "\U0010ffff")]
        size = min(int(query.get("maxResults", 1000)), 1000)
        page = {
            "kind": "storage#objects",
            "items": [self._described(name) for name in names[:size] if not found[name]],
            "prefixes": [name for name in names[:size] if found[name]],
            "nextPageToken": names[size:] and names[size],
        }
        return _json({key: value for key, value in page.items() if value})

    def _read(self, name, query, span):
        if name not in self.objects:
            return _error(404)
        if query.get("alt") != "media":
            return _json(self._described(name))
        generation, content = self.objects[name]
        headers = {"x-goog-generation": generation}
        if not span:
            return 200, headers, content
        first, last = span.removeprefix("bytes=").split("-")
        start = int(first) if first else max(0, len(content) - int(last))
        part = content[start : int(last) + 1 if first and last else None]
        headers["Content-Range"] = f"bytes {start}-{start + len(part) - 1}/{len(content)}"
        return (206, headers, part) if part else _error(416)

    def _write(self, query, content):
        if unmet := self._unmet(query["name"], query):
            return unmet
        self.put(query["name"], content)
        return _json(self._described(query["name"]))

    def _resume(self, target, query, span, body):
        if "upload_id" not in query:
            number = str(next(self._numbers))
            self._uploads[number] = b""
            return 200, {"Location": f"http://{self.address}{target}&upload_id={number}"}, b""
        content = self._uploads.pop(query["upload_id"]) + body
        if span.endswith(f"/{len(content)}"):
            return self._write(query, content)
        self._uploads[query["upload_id"]] = content
        return 308, {"Range": f"bytes=0-{len(content) - 1}"}, b""


@contextmanager
def redirected(address):
    """Google's libraries talk to `address` alone, even if they were imported or used before."""
    environment = {
        "STORAGE_EMULATOR_HOST": f"http://{address}",
        "TENSORSTORE_GCS_HTTP_URL": f"http://{address}",
        "TENSORSTORE_GCS_BACKEND": "gcs",
        "GOOGLE_AUTH_TOKEN_FOR_TESTING": "fake",
        "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
        "GCSFS_NO_TELEMETRY": "true",  # It asks the metadata server where it runs.
        "NO_GCE_CHECK": "true",
        **dict.fromkeys(("GCE_METADATA_HOST", "GCE_METADATA_ROOT", "GCE_METADATA_IP"), address),
        **dict.fromkeys(("no_proxy", "NO_PROXY"), "127.0.0.1"),
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, value in environment.items():
            patch.setenv(name, value)
        import fsspec
        from etils.epath import backend, gpath
        from fsspec.registry import _registry
        from gcsfs.core import GCSFileSystem
        from orbax.checkpoint._src.path import gcs_utils

        # Orbax, gcsfs's default class and epath with TensorFlow ask for a bucket's kind by gRPC.
        patch.setattr(gcs_utils, "_get_bucket_info", lambda _: gcs_utils._BucketInfo())
        patch.setattr(gpath, "_is_tf_installed", lambda: False)
        for protocol in GCSFileSystem.protocol:
            patch.setitem(_registry, protocol, GCSFileSystem)
            settings = {"token": "anon", "endpoint_url": f"http://{address}"}
            patch.setitem(fsspec.config.conf, protocol, settings)
        fresh = functools.cache(functools.partial(fsspec.filesystem, skip_instance_cache=True))
        patch.setattr(backend.fsspec_backend, "_get_filesystem", fresh)
        yield


@contextmanager
def serving():
    with Storage() as storage, redirected(storage.address):
        threading.Thread(target=storage.serve_forever, daemon=True).start()
        try:
            yield storage
        finally:
            storage.shutdown()

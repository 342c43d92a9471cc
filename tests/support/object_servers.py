"""Small servers on loopback that answer as Google Cloud Storage, Azure and web servers do.

They follow the XML API of Cloud Storage and the REST API of Azure Blob Storage, in the requests
that obstore makes. Pages are short, and every other one is empty, which both services allow.
"""

import contextlib
import functools
import http.server
import json
import os
import re
import socket
import threading
import uuid
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.sax.saxutils import escape

import pytest

BUCKET = "bucket"
PAGE = 5
DATE = "Mon, 05 Jan 2026 00:00:00 GMT"


class Handler(http.server.BaseHTTPRequestHandler):
    """`server.fault(handler)` may give a status to answer with, or "drop" to lose the reply."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def answer(self):
        url = urlsplit(self.path)
        self.query = dict(parse_qsl(url.query, keep_blank_values=True))
        bucket, _, self.key = unquote(url.path).lstrip("/").partition("/")
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with self.server.lock:
            fault = self.server.fault(self)
            if isinstance(fault, int):
                reply = fault, b"<Error><Code>Refused</Code></Error>", {}
            elif bucket != BUCKET:
                reply = 404, b"<Error><Code>NoSuchBucket</Code></Error>", {}
            else:
                reply = getattr(self, self.command.lower())()
        if fault == "drop":
            self.close_connection = True
            return self.connection.shutdown(socket.SHUT_RDWR)
        status, content, headers = reply
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(content)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        return self.wfile.write(content * (self.command != "HEAD"))

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = answer  # noqa: N815

    def get(self):
        if not self.key:
            return self.listing()
        if self.key not in self.server.objects:
            return 404, b"", {}
        content, tag = self.server.objects[self.key]
        headers = {"ETag": f'"{tag}"', "Last-Modified": DATE}
        if not (wanted := self.headers.get("Range")):
            return 200, content, headers
        first, last = wanted.removeprefix("bytes=").split("-")
        assert first or isinstance(self, Google), "Azure takes no range from the end"
        start = int(first) if first else max(len(content) - int(last), 0)
        last = int(last) if first and last else len(content)
        if not (part := content[start : last + 1]):
            return 416, b"", {}
        headers["Content-Range"] = f"bytes {start}-{start + len(part) - 1}/{len(content)}"
        return 206, part, headers

    head = get

    def store(self, content, status):
        self.server.objects[self.key] = content, (tag := uuid.uuid4().hex)
        return status, b"", {"ETag": f'"{tag}"'}

    def page(self, token):
        """Gives the folders and the keys of a page, and the token of the next."""
        prefix, delimiter = self.query.get("prefix", ""), self.query.get("delimiter")
        found = {}
        for key in sorted(key for key in self.server.objects if key.startswith(prefix)):
            name, slash, _ = key[len(prefix) :].partition(delimiter or "\0")
            found[prefix + name + slash] = bool(slash)
        if token.startswith("empty:"):
            return [], [], token.removeprefix("empty:")
        later = [name for name in found if name > bytes.fromhex(token).decode()]
        names = later[:PAGE]
        following = f"empty:{names[-1].encode().hex()}" if later[PAGE:] else ""
        return [n for n in names if found[n]], [n for n in names if not found[n]], following


class Google(Handler):
    def put(self):
        if "partNumber" in self.query:
            self.server.parts[int(self.query["partNumber"])] = self.body
            return 200, b"", {"ETag": '"part"'}
        if (
            self.headers.get("x-goog-if-generation-match") == "0"
            and self.key in self.server.objects
        ):
            return 412, b"", {}
        return self.store(self.body, 200)

    def post(self):
        if "uploads" in self.query:
            self.server.parts.clear()
            return 200, b"<Result><UploadId>1</UploadId></Result>", {}
        self.store(b"".join(part for _, part in sorted(self.server.parts.items())), 200)
        return 200, b"<Result><ETag>whole</ETag></Result>", {}

    def delete(self):
        return 204 if self.server.objects.pop(self.key, None) else 404, b"", {}

    def listing(self):
        folders, keys, token = self.page(self.query.get("continuation-token", ""))
        rows = [f"<CommonPrefixes><Prefix>{escape(n)}</Prefix></CommonPrefixes>" for n in folders]
        for key in keys:
            content, tag = self.server.objects[key]
            rows.append(
                f"<Contents><Key>{escape(key)}</Key><Size>{len(content)}</Size><ETag>&quot;{tag}"
                "&quot;</ETag><LastModified>2026-01-05T00:00:00Z</LastModified></Contents>"
            )
        rows += [f"<NextContinuationToken>{token}</NextContinuationToken>"] * bool(token)
        return 200, f"<ListBucketResult>{''.join(rows)}</ListBucketResult>".encode(), {}


class Azure(Handler):
    def put(self):
        if self.query.get("comp") == "block":
            self.server.parts[self.query["blockid"]] = self.body
            return 201, b"", {}
        if self.query.get("comp") == "blocklist":
            names = re.findall(r"<Uncommitted>(.*?)<", self.body.decode())
            return self.store(b"".join(map(self.server.parts.pop, names)), 201)
        if self.headers.get("If-None-Match") == "*" and self.key in self.server.objects:
            return 409, b"", {}
        return self.store(self.body, 201)

    def post(self):
        """A batch of deletions."""
        paths, rows = re.findall(rf"DELETE /+{BUCKET}/(\S+)", self.body.decode()), []
        assert len(paths) <= 256
        for number, path in enumerate(paths):
            status = "202 Accepted" if self.server.objects.pop(unquote(path), None) else "404 Gone"
            rows.append(
                f"--end\r\nContent-Type: application/http\r\nContent-ID: {number}\r\n\r\n"
                f"HTTP/1.1 {status}\r\nx-ms-version: 2018-11-09\r\n\r\n\r\n"
            )
        content = f"{''.join(rows)}--end--\r\n".encode()
        return 202, content, {"Content-Type": "multipart/mixed; boundary=end"}

    def listing(self):
        folders, keys, token = self.page(self.query.get("marker", ""))
        rows = [f"<BlobPrefix><Name>{escape(name)}</Name></BlobPrefix>" for name in folders]
        for key in keys:
            content, tag = self.server.objects[key]
            rows.append(
                f"<Blob><Name>{escape(key)}</Name><Properties><Last-Modified>{DATE}</Last-Modified>"
                f"<Etag>{tag}</Etag><Content-Length>{len(content)}</Content-Length>"
                "<Content-Type>application/octet-stream</Content-Type></Properties></Blob>"
            )
        body = f"<Blobs>{''.join(rows)}</Blobs><NextMarker>{token}</NextMarker>"
        return 200, f"<EnumerationResults>{body}</EnumerationResults>".encode(), {}


class Plain(http.server.SimpleHTTPRequestHandler):
    """Python's own server, which sends no ranges, and a page for a folder."""

    def log_message(self, *_):
        pass


class Server(http.server.ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, handler):
        super().__init__(("127.0.0.1", 0), handler)
        self.objects, self.parts, self.lock = {}, {}, threading.Lock()
        self.fault = lambda request: None
        self.url = f"http://127.0.0.1:{self.server_port}"

    def handle_error(self, request, client_address):
        """Clients hang up on a reply that they do not want."""

    def hold(self, prefix, contents):
        self.objects |= {prefix + key: (c, uuid.uuid4().hex) for key, c in contents.items()}

    def contents(self, prefix=""):
        found = {key: content for key, (content, _) in self.objects.items()}
        return {key.removeprefix(prefix): c for key, c in found.items() if key.startswith(prefix)}


@contextlib.contextmanager
def serving(handler, tls=None, **options):
    with Server(functools.partial(handler, **options)) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextlib.contextmanager
def endpoints(url, azure_account="account", azure_key="ZHVtbXk="):
    """Points both services at a URL, with dummy keys, so that obstore asks no metadata server."""
    key = dict.fromkeys(("private_key", "private_key_id", "client_email"), "")
    environment = {
        "GOOGLE_SERVICE_ACCOUNT_KEY": json.dumps(key | {"disable_oauth": True}),
        "GOOGLE_BASE_URL": url,
        "GOOGLE_ALLOW_HTTP": "true",
        "AZURE_STORAGE_ACCOUNT_NAME": azure_account,
        "AZURE_STORAGE_ACCOUNT_KEY": azure_key,
        "AZURE_STORAGE_ENDPOINT": url,
        "AZURE_ALLOW_HTTP": "true",
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
    }
    with pytest.MonkeyPatch.context() as patch:
        for name in [n for n in os.environ if n.startswith(("GOOGLE_", "AZURE_", "SERVICE_ACC"))]:
            patch.delenv(name)
        for name, value in environment.items():
            patch.setenv(name, value)
        yield

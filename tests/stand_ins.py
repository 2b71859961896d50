"""Services on loopback that refuse what the real ones are documented to refuse."""

import json
import math
import os
import re
import subprocess
import threading
import time
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

HANG_UP = object()  # Among the faults: act on the request, and give no answer.


@dataclass
class Request:
    method: str
    path: str
    query: dict
    headers: dict
    body: object


class Webhook:
    """Takes anything. Each of `faults` answers one request; None lets that one through."""

    def __init__(self):
        self.taken, self.faults, self.statuses = [], [], []
        service = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                data, url = self.rfile.read(int(self.headers["content-length"] or 0)), self.path
                path, query = urlsplit(url).path, dict(parse_qsl(urlsplit(url).query))
                request = Request(self.command, path, query, self.headers, json.loads(data or "0"))
                fault = service.faults.pop(0) if service.faults else None
                status, body, *more = service.answer(request) if fault in (None, HANG_UP) else fault
                service.statuses.append(status)
                if fault is not HANG_UP:
                    data = (body if isinstance(body, str) else json.dumps(body)).encode()
                    self.send_response(status)
                    for name, value in dict(*more, **{"content-length": len(data)}).items():
                        self.send_header(name, str(value))
                    self.end_headers()
                    self.wfile.write(data)

            do_POST = do_PATCH = do_GET

            def log_message(self, *_):
                pass

        self._listen(Handler)

    def _listen(self, handler):
        self._server = HTTPServer(("127.0.0.1", 0), handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def answer(self, request):
        self.taken.append(request)
        return 200, "ok"

    @property
    def bodies(self):
        return [request.body for request in self.taken]


class GitServer(Webhook):
    """Serves the repositories of a folder through git's own back end, to one login only."""

    def __init__(self, folder, login):
        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                body = self.rfile.read(int(self.headers["content-length"] or 0))
                logins = [text.split()[-1] for text in self.headers.get_all("authorization", [])]
                if logins != [login]:
                    return self.send_error(400 if len(logins) > 1 else 401)
                env = {
                    "CONTENT_TYPE": self.headers["content-type"] or "",
                    "GIT_HTTP_EXPORT_ALL": "1",
                    "GIT_PROJECT_ROOT": str(folder),
                    "GIT_PROTOCOL": self.headers["git-protocol"] or "",
                    "HTTP_CONTENT_ENCODING": self.headers["content-encoding"] or "",
                    "PATH": os.environ["PATH"],
                    "PATH_INFO": urlsplit(self.path).path,
                    "QUERY_STRING": urlsplit(self.path).query,
                    "REQUEST_METHOD": self.command,
                }
                command = ["git", "-c", "uploadpack.allowFilter=true", "http-backend"]
                reply = subprocess.check_output(command, input=body, env=env)
                return self.wfile.write(b"HTTP/1.0 200 OK\r\n" + reply)

            do_POST = do_GET

            def log_message(self, *_):
                pass

        self._listen(Handler)


class Slack(Webhook):
    PATH = "/services/T0/B0/hunter2hunter2"
    _last_s = -math.inf

    def answer(self, request):
        blocks = request.body.get("blocks", [])
        if request.path != self.PATH:
            return 404, "no_service"
        if time.monotonic() < self._last_s + 1:
            return 429, "rate_limited", {"Retry-After": 1}
        if not 0 < len(request.body.get("text", "")) <= 40_000:
            return 400, "no_text"
        if len(blocks) > 50 or not all(0 < len(block["text"]["text"]) <= 3000 for block in blocks):
            return 400, "invalid_blocks"
        self._last_s = time.monotonic()
        return super().answer(request)

    def text(self, number=-1):
        return "\n".join(block["text"]["text"] for block in self.bodies[number]["blocks"])


class GitHub(Webhook):
    TOKEN = "ghp_hunter2hunter2"

    def __init__(self):
        super().__init__()
        self.issues, self.labels, self.name, self.pause_s = [], set(), "team/ops", 0
        self.comments, self.may_write, self.heads = [], True, {}
        self._last_write_s = -math.inf

    def add(self, **fields):
        issue = {"number": len(self.issues) + 1, "state": "open", "body": None, "labels": []}
        self.issues.append(issue | fields)
        return self.issues[-1]

    def answer(self, request):
        home, rest = re.fullmatch(r"/(repos/[^/]+/[^/]+|repositories/1)(.*)", request.path).groups()
        if not request.headers["user-agent"]:
            return 403, "Please make sure your request has a User-Agent header"
        if request.headers["authorization"] != f"Bearer {self.TOKEN}":
            return 401, {"message": f"Bad credentials: {request.headers['authorization']}"}
        if home not in (f"repos/{self.name}", "repositories/1"):
            moved = f"{self.url}/repositories/1{rest}?{urlencode(request.query)}"
            return 301 if request.method == "GET" else 307, {}, {"Location": moved}
        if request.method != "GET" and not self.may_write:
            return 403, {"message": "Resource not accessible by integration"}
        if rest.startswith("/pulls/"):
            head = self.heads.get(int(rest.removeprefix("/pulls/")))
            return (200, {"head": {"sha": head}}) if head else (404, {"message": "Not Found"})
        if "/comments" in rest:
            return self._comments(request, rest)
        if request.method == "GET":
            return self._page(request.query)
        if time.monotonic() < self._last_write_s + self.pause_s:
            return 403, {"message": "You have exceeded a secondary rate limit"}, {"Retry-After": 1}
        self._last_write_s = time.monotonic()
        return self._write(request, rest)

    def _comments(self, request, path):
        number = int(re.search(r"\d+", path)[0])
        if request.method == "GET":
            size, page = int(request.query.get("per_page", 30)), int(request.query.get("page", 1))
            found = [comment for comment in self.comments if comment["issue"] == number]
            onward = f"{self.url}{request.path}?{urlencode(request.query | {'page': page + 1})}"
            link = {"Link": f'<{onward}>; rel="next"'} if len(found) > page * size else {}
            return 200, found[(page - 1) * size : page * size], link
        if len(request.body["body"]) > 65_536:
            return 422, {"message": "Validation Failed"}
        if request.method == "PATCH":
            self.comments[number].update(request.body)
            return 200, self.comments[number]
        self.comments.append({"id": len(self.comments), "issue": number, **request.body})
        return 201, self.comments[-1]

    def _page(self, query):
        size, page = min(100, int(query.get("per_page", 30))), int(query.get("page", 1))
        found = [i for i in self.issues if query.get("state", "open") in ("all", i["state"])]
        found = [i for i in found if query["labels"] in i["labels"]]
        found = found if query.get("direction") == "asc" else found[::-1]
        onward = f"{self.url}/repositories/1/issues?{urlencode(query | {'page': page + 1})}"
        link = {"Link": f'<{onward}>; rel="next"'} if len(found) > page * size else {}
        return 200, found[(page - 1) * size : page * size], link

    def _write(self, request, path):
        body = request.body
        if path == "/labels":
            if body["name"] in self.labels:
                return 422, {"errors": [{"code": "already_exists"}]}
            self.labels.add(body["name"])
            return 201, body
        if len(body.get("title", "")) > 256 or len(body.get("body", "")) > 65_536:
            return 422, {"message": "Validation Failed"}
        if {*body.get("assignees", ())} - {"octocat"}:
            error = {"resource": "Issue", "field": "assignees", "code": "invalid"}
            return 422, {"message": "Validation Failed", "errors": [error]}
        self.taken.append(request)
        if request.method == "POST":
            return 201, self.add(**body)
        self.issues[int(path.rpartition("/")[2]) - 1].update(body)
        return 200, {}

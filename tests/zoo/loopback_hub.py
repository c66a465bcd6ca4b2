"""As much of the Hugging Face Hub's protocol as publishing and loading use."""

import base64
import hashlib
import json
import re
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TOKEN = "hf_dummy_token_of_the_tests"


@dataclass
class Repo:
    private: bool
    commits: dict = field(default_factory=dict)

    def commit(self, files):
        name = hashlib.sha1(f"{id(self)} {len(self.commits)}".encode()).hexdigest()
        self.commits[name] = files
        return name

    @property
    def head(self):
        return list(self.commits)[-1]

    @property
    def files(self):
        return self.commits[self.head]


class LoopbackHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos, self.blobs, self.requests = {}, {}, []
        self.token, self.uploads_break = TOKEN, False


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, content, status=200, headers=None):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for key, value in {"Content-Length": len(content), **(headers or {})}.items():
            self.send_header(key, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    def missing(self, code):
        self.reply({"error": code}, 404, {"X-Error-Code": code})

    def route(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.command, self.path))
        if (
            self.command == "POST"
            and self.headers["Authorization"] != f"Bearer {self.server.token}"
        ):
            return self.reply({"error": "Invalid credentials in Authorization header"}, 401)
        repo = "([^/]+/[^/]+)"
        routes = {
            "/api/repos/create": self.create,
            "/api/validate-yaml": lambda: self.reply({"errors": [], "warnings": []}),
            f"/api/models/{repo}": self.info,
            f"/api/models/{repo}/preupload/main": self.preupload,
            f"/api/models/{repo}/commit/main": self.commit,
            f"/{repo}.git/info/lfs/objects/batch": self.batch,
            r"/blobs/(\w+)": self.store,
            f"/{repo}/resolve/([^/]+)/(.+)": self.resolve,
        }
        for pattern, answer in routes.items():
            if match := re.fullmatch(pattern, self.path.partition("?")[0]):
                return answer(*match.groups())
        return self.missing("NoSuchRoute")

    do_GET = do_HEAD = do_POST = do_PUT = route

    def create(self):
        asked = json.loads(self.body)
        name = f"{asked['organization']}/{asked['name']}"
        exists = name in self.server.repos
        if not exists:
            private = asked.get("private") or asked.get("visibility") == "private"
            self.server.repos[name] = Repo(private)
            self.server.repos[name].commit({})
        self.reply({"url": f"{self.server.url}/{name}"}, 409 if exists else 200)

    def info(self, name):
        if not (repo := self.server.repos.get(name)):
            return self.missing("RepoNotFound")
        siblings = [{"rfilename": file} for file in repo.files]
        return self.reply(
            {"id": name, "private": repo.private, "sha": repo.head, "siblings": siblings}
        )

    def preupload(self, _):
        paths = [file["path"] for file in json.loads(self.body)["files"]]
        modes = {path: "lfs" if path.endswith(".safetensors") else "regular" for path in paths}
        files = [
            {"path": p, "uploadMode": mode, "shouldIgnore": False} for p, mode in modes.items()
        ]
        self.reply({"files": files})

    def batch(self, _):
        objects = [
            {**item, "actions": {"upload": {"href": f"{self.server.url}/blobs/{item['oid']}"}}}
            for item in json.loads(self.body)["objects"]
        ]
        self.reply({"objects": objects})

    def store(self, oid):
        if self.server.uploads_break:
            return self.reply({"error": "the upload was cut short"}, 400)
        self.server.blobs[oid] = self.body
        return self.reply({})

    def commit(self, name):
        repo = self.server.repos[name]
        files = dict(repo.files)
        for line in map(json.loads, self.body.splitlines()):
            value = line["value"]
            if line["key"] == "file":
                files[value["path"]] = base64.b64decode(value["content"])
            elif line["key"] == "lfsFile":
                files[value["path"]] = self.server.blobs[value["oid"]]
            elif line["key"] == "deletedFile":
                del files[value["path"]]
        oid = repo.commit(files)
        self.reply({"commitUrl": f"{self.server.url}/{name}/commit/{oid}", "commitOid": oid})

    def resolve(self, name, revision, file):
        if not (repo := self.server.repos.get(name)):
            return self.missing("RepoNotFound")
        commit = repo.head if revision == "main" else revision
        if commit not in repo.commits:
            return self.missing("RevisionNotFound")
        if (content := repo.commits[commit].get(file)) is None:
            return self.missing("EntryNotFound")
        etag = hashlib.sha256(content).hexdigest()
        return self.reply(content, 200, {"ETag": f'"{etag}"', "X-Repo-Commit": commit})

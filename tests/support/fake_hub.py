"""A fake Hugging Face hub on loopback, for tests that use the real client.

    with run_fake_hub(tmp_path) as hub:
        url = push_model(resolve_stored_model(directory), "someone/model").url

Inside the block, this process and those it starts use the fake hub, a token of its own and an
empty cache. It speaks Git LFS, not the hub's newer Xet transfer.
"""

import base64
import hashlib
import json
import os
import re
import threading
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest import mock
from urllib.parse import unquote, urlsplit

from huggingface_hub import constants

TOKEN = "fake-token"
REPO = r"([\w.-]+/[\w.-]+)"


def compute_sha256(content):
    return hashlib.sha256(content).hexdigest()


class Hub(ThreadingHTTPServer):
    """Attributes:

    repos: The commits of each repository, oldest first, as {commit: {file name: bytes}}.
    private: The repositories that need the token.
    requests: The method and path of every request so far.
    denial: If set, the HTTP status and headers with which every download is refused.
    truncate_downloads: If true, the connection drops halfway through a weights file.
    """

    request_queue_size = 64

    def __init__(self, home):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.cache = home / "hub"
        self.repos, self.private, self.uploads, self.requests = {}, set(), {}, []
        self.truncate_downloads, self.denial = False, None

    def get_files(self, repo):
        return list(self.repos[repo].values())[-1]

    def add_commit(self, repo, files):
        commits = self.repos.setdefault(repo, {})
        commit = compute_sha256(f"{repo} {len(commits)}".encode())[:40]
        commits[commit] = files
        return commit

    def stop_server(self):
        """From now on connections are refused, as with no network."""
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    def dispatch_request(self):
        path = unquote(urlsplit(self.path).path)
        self.server.requests.append((self.command, path))
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.authorised = self.headers.get("Authorization") == f"Bearer {TOKEN}"
        if self.command == "POST" and not self.authorised:
            return self.send_reply({"error": "Invalid token."}, 401)
        routes = {
            "/api/repos/create": self.create_repo,
            "/api/validate-yaml": lambda: self.send_reply({}),
            f"/api/models/{REPO}/tree/main": self.list_files,
            f"/api/models/{REPO}/preupload/main": self.negotiate_upload,
            f"/api/models/{REPO}/commit/main": self.create_commit,
            f"/{REPO}.git/info/lfs/objects/batch": self.plan_lfs_batch,
            "/lfs/([0-9a-f]+)": self.upload_file,
            f"/{REPO}/resolve/([^/]+)/(.+)": self.download_file,
        }
        for pattern, route in routes.items():
            if match := re.fullmatch(pattern, path):
                return route(*match.groups())
        return self.send_reply({}, 404)

    do_GET = do_HEAD = do_POST = do_PUT = dispatch_request

    def create_repo(self):
        request = json.loads(self.body)
        repo = f"{request['organization']}/{request['name']}"
        exists = repo in self.server.repos
        if not exists:
            self.server.add_commit(repo, {})
            if request.get("private") or request.get("visibility") == "private":
                self.server.private.add(repo)
        self.send_reply({"url": f"{self.server.url}/{repo}"}, 409 if exists else 200)

    def list_files(self, repo):
        files = self.server.get_files(repo).items()
        self.send_reply(
            [
                {"type": "file", "path": name, "size": len(data), "oid": compute_sha256(data)}
                for name, data in files
            ]
        )

    def negotiate_upload(self, repo):
        names = [file["path"] for file in json.loads(self.body)["files"]]
        modes = {name: "lfs" if name.endswith(".h5") else "regular" for name in names}
        self.send_reply(
            {"files": [{"path": n, "uploadMode": mode, "shouldIgnore": False} for n, mode in modes.items()]}
        )

    def plan_lfs_batch(self, repo):
        objects = json.loads(self.body)["objects"]
        for item in objects:
            item["actions"] = {"upload": {"href": f"{self.server.url}/lfs/{item['oid']}"}}
        self.send_reply({"transfer": "basic", "objects": objects})

    def upload_file(self, oid):
        self.server.uploads[oid] = self.body
        self.send_reply({})

    def create_commit(self, repo):
        files = dict(self.server.get_files(repo))
        for line in map(json.loads, self.body.splitlines()):
            value = line["value"]
            if line["key"] == "file":
                files[value["path"]] = base64.b64decode(value["content"])
            elif line["key"] == "lfsFile":
                files[value["path"]] = self.server.uploads[value["oid"]]
            elif line["key"] == "deletedFile":
                del files[value["path"]]
        commit = self.server.add_commit(repo, files)
        self.send_reply({"commitOid": commit, "commitUrl": f"{self.server.url}/{repo}/commit/{commit}"})

    def download_file(self, repo, revision, name):
        if self.server.denial:
            return self.send_reply({}, *self.server.denial)
        if repo not in self.server.repos or (repo in self.server.private and not self.authorised):
            return self.send_reply({}, 401, {"X-Error-Code": "RepoNotFound"})
        commits = self.server.repos[repo]
        commit = list(commits)[-1] if revision == "main" else revision
        if commit not in commits:
            return self.send_reply({}, 404, {"X-Error-Code": "RevisionNotFound"})
        if name not in commits[commit]:
            return self.send_reply({}, 404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        content = commits[commit][name]
        headers = {"X-Repo-Commit": commit, "ETag": f'"{compute_sha256(content)}"'}
        is_truncated = self.server.truncate_downloads and name.endswith(".h5")
        return self.send_reply(
            content, headers=headers, sent_bytes=len(content) // 2 if is_truncated else None
        )

    def send_reply(self, content, status=200, headers=None, sent_bytes=None):
        if not isinstance(content, bytes):
            content = json.dumps(content).encode()
        self.send_response(status)
        for header in {"Content-Length": str(len(content)), **(headers or {})}.items():
            self.send_header(*header)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content[:sent_bytes])

    def log_message(self, *args):
        pass


@contextmanager
def run_fake_hub(directory):
    home = directory / "hf-home"
    hub = Hub(home)
    threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
    # The client read the environment when it was imported, so this process needs its constants set too.
    settings = {
        "HF_HUB_ETAG_TIMEOUT": constants.DEFAULT_ETAG_TIMEOUT,
        "ENDPOINT": hub.url,
        "HUGGINGFACE_CO_URL_TEMPLATE": hub.url + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(hub.cache),
        "HF_TOKEN_PATH": str(home / "token"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": False,
        "HF_HUB_DISABLE_TELEMETRY": True,
        "HF_HUB_DISABLE_XET": True,
    }
    hub_prefixes = ("HF_", "HUGGING", "TRANSFORMERS_")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(hub_prefixes)} | {
        "HF_ENDPOINT": hub.url,
        "HF_HOME": str(home),
        "HF_TOKEN": TOKEN,
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "HF_HUB_DISABLE_XET": "1",
        "no_proxy": "127.0.0.1",
    }
    with ExitStack() as stack:
        stack.callback(hub.stop_server)
        stack.enter_context(mock.patch.multiple(constants, **settings))
        stack.enter_context(mock.patch.dict(os.environ, environment, clear=True))
        yield hub

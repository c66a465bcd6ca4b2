import json
import os
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest
from loopback_hub import TOKEN, LoopbackHub, Repo
from zoo_fixtures import CHECKOUT, EMPTY_INDEX, NAME, QUICK_EVAL, contents, edit_json, header_of

MODEL_FILES = {"config.json", "model.safetensors", "mixer.safetensors", "training.json"}


class Client:
    def __init__(self, process):
        self.process = process

    def call(self, *message):
        print(json.dumps(message, default=str), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    def succeeds(self, *arguments):
        status, out, err = self.call("cli", *arguments)
        assert status == 0, err
        return out

    def fails(self, *arguments):
        status, _, err = self.call("cli", *arguments)
        assert status == 1 and err.startswith("Error: ") and err.count("\n") == 1, err
        assert TOKEN not in err
        return err


@contextmanager
def started(hub, home, **settings):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("HF_", "HUGGING"))}
    environment = inherited | {
        "PYTHONPATH": str(CHECKOUT),
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
        "HF_HOME": str(home / "hf"),
        "HF_ENDPOINT": hub.url,
        "HF_TOKEN": TOKEN,
        "HF_HUB_DISABLE_XET": "1",
        "HF_HUB_DISABLE_PROGRESS_BARS": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        **settings,
    }
    command = [sys.executable, Path(__file__).with_name("hub_client.py")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=home, env=environment, text=True, **pipes) as process:
        yield Client(process)


@pytest.fixture(scope="module")
def hub():
    with LoopbackHub() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("home")
    (folder / "index.json").write_text(EMPTY_INDEX)
    return folder


@pytest.fixture(scope="module")
def client(hub, home, tiny):
    with started(hub, home) as process:
        process.call("shrink_recipes", tiny)
        yield process


def test_publish_is_one_private_commit_of_listed_files(hub, client, finished_run, cli):
    cli("eval", finished_run, *QUICK_EVAL)
    cli("eval", finished_run / "tasks/01", *QUICK_EVAL, "--json", finished_run / "results/old.json")
    (finished_run / "notes.txt").write_text("private")
    out = client.succeeds("publish", finished_run, "--repo", "org/listed")

    repo = hub.repos["org/listed"]
    shared = MODEL_FILES | {"results/test-fog-severity1-limit12.json"}
    assert repo.private and len(repo.commits) == 2 and f"org/listed@{repo.head}" in out
    assert set(repo.files) == shared | {"README.md"} and "results/old.json" in out
    assert all(repo.files[name] == contents(finished_run)[name] for name in shared)
    for secret in (TOKEN, str(finished_run.parent), str(CHECKOUT)):
        assert not any(secret.encode() in content for content in repo.files.values())


def test_dry_run_makes_no_request(hub, client, finished_run):
    hub.requests.clear()
    out = client.succeeds("publish", finished_run, "--repo", "org/dry", "--dry-run")
    assert not hub.requests and "model.safetensors" in out and "state.safetensors" not in out


def test_visibility_is_never_other_than_asked(hub, client, finished_run):
    client.succeeds("publish", finished_run, "--repo", "org/open", "--public")
    assert not hub.repos["org/open"].private
    assert "is public" in client.fails("publish", finished_run, "--repo", "org/open")
    client.succeeds("publish", finished_run, "--repo", "org/shut")
    assert "is private" in client.fails("publish", finished_run, "--repo", "org/shut", "--public")
    assert len(hub.repos["org/open"].commits) == len(hub.repos["org/shut"].commits) == 2


def test_refused_token(hub, client, finished_run, monkeypatch):
    monkeypatch.setattr(hub, "token", "another")
    assert "hf auth login" in client.fails("publish", finished_run, "--repo", "org/refused")
    assert "org/refused" not in hub.repos


def test_broken_upload_commits_nothing_and_can_be_repeated(hub, client, finished_run, monkeypatch):
    before = contents(finished_run)
    with monkeypatch.context() as patch:
        patch.setattr(hub, "uploads_break", True)
        assert "cannot publish" in client.fails("publish", finished_run, "--repo", "org/broken")
    assert hub.repos["org/broken"].files == {} and contents(finished_run) == before
    client.succeeds("publish", finished_run, "--repo", "org/broken")
    client.succeeds("verify", "org/broken")


def test_new_weights_replace_the_old(hub, client, finished_run, cli, tiny_options):
    paused = Path("paused").absolute()
    cli("train", "none_der_synthetic", *tiny_options, "--max-steps=1", "--out", paused)
    cli("eval", finished_run, *QUICK_EVAL)
    client.succeeds("publish", finished_run, "--repo", "org/moves")
    repo = hub.repos["org/moves"]
    first = repo.commit(repo.files | {"LICENSE": b"the owner's"})
    client.succeeds("publish", paused, "--repo", "org/moves")

    assert set(repo.files) == MODEL_FILES - {"mixer.safetensors"} | {"README.md", "LICENSE"}
    assert b"Unfinished: step 1 of 12" in repo.files["README.md"]
    assert header_of(paused)["sha256"] in client.succeeds("verify", "org/moves")
    assert header_of(finished_run)["sha256"] in client.succeeds("verify", f"org/moves@{first}")


def test_added_model_is_pinned_and_works_offline(hub, home, client, finished_run):
    sha256 = header_of(finished_run)["sha256"]
    client.succeeds("publish", finished_run, "--repo", "org/pinned")
    client.succeeds("add", "org/pinned")
    repo = hub.repos["org/pinned"]
    entry = json.loads((home / "index.json").read_text())["models"][NAME]
    assert (entry["repo"], entry["revision"], entry["sha256"]) == ("org/pinned", repo.head, sha256)
    assert client.call("timm_checksum", "hf-hub:org/pinned") == sha256

    repo.commit({})
    hub.requests.clear()
    assert sha256 in client.succeeds("verify", NAME)
    assert client.call("timm_checksum", "metamix_der_synthetic") == sha256
    with started(hub, home, HF_HUB_OFFLINE="1") as offline:
        assert sha256 in offline.succeeds("verify", "org/pinned")
        assert "not in the cache" in offline.fails("verify", "org/other")
    assert not hub.requests

    edit_json(home / "index.json", lambda index: index["models"][NAME].update(sha256="0" * 64))
    assert "other weights" in client.fails("verify", NAME)


@pytest.mark.parametrize("file", sorted(MODEL_FILES))
def test_html_page_in_place_of_a_file(hub, client, finished_run, file):
    name = f"html/{file}"
    hub.repos[name] = Repo(False)
    hub.repos[name].commit(contents(finished_run) | {file: b"<html>Sign in to the Wi-Fi</html>"})
    error = client.fails("verify", name)
    assert "damaged" in error and f"hf download {name} {file}" in error


def test_what_is_not_there(hub, home, client):
    hub.repos["org/empty"] = Repo(False)
    hub.repos["org/empty"].commit({})
    error = client.fails("verify", "rnus/mine")
    assert "not a folder here" in error and "no such repo" in error
    assert "no such revision" in client.fails("verify", "org/empty@v2")
    assert "no such file" in client.fails("verify", "org/empty")

    (home / "runs").mkdir()
    hub.requests.clear()
    for typo in ("runs/mien", "./rnus/mine", "a/b/c", home / "gone"):
        assert "there is no folder" in client.fails("verify", typo)
    assert not hub.requests

"""The real huggingface_hub client against a fake hub on loopback."""

import subprocess
import sys
import time

import pytest
from click.testing import CliRunner
from huggingface_hub import constants

import release
from fake_hub import run_fake_hub
from spinezoo import WeightsError
from spinezoo.cli.app import main
from spinezoo.weights.directory import METADATA_FILENAME
from spinezoo.weights.manifest import get_bundled_path, list_weights
from spinezoo.weights.resolve import resolve_stored_model
from spinezoo.weights.upload import push_model
from stored_models import store_model, use_temporary_manifest

REPO = "someone/discs"


@pytest.fixture
def hub(tmp_path, monkeypatch):
    monkeypatch.setattr(time, "sleep", lambda seconds: None)  # The client waits between its retries.
    with run_fake_hub(tmp_path) as hub:
        yield hub


@pytest.fixture
def model(tmp_path):
    return store_model(tmp_path / "discs", summary="Finds discs.")


@pytest.fixture
def url(hub, model):
    return push_model(model, REPO).url


def test_push_uploads_model_and_card_to_private_repository(hub, model, capfd):
    model.path.with_name("patients.csv").write_text("not to be shared")
    result = CliRunner().invoke(main, ["weights", "push", str(model.path.parent), REPO])
    assert set(hub.get_files(REPO)) == {METADATA_FILENAME, model.path.name, "README.md"}
    assert b"Finds discs." in hub.get_files(REPO)["README.md"]
    assert hub.private == {REPO}
    fetched = resolve_stored_model(result.stdout.strip())
    assert fetched.metadata.hub.url == result.stdout.strip()
    assert fetched.metadata.replace_fields(hub=None) == model.metadata
    assert fetched.path.read_bytes() == model.path.read_bytes()
    assert fetched.path.is_relative_to(hub.cache) and fetched.path.name.endswith(".weights.h5")
    assert capfd.readouterr() == ("", "")


def test_cached_model_loads_offline(hub, url):
    fetched = resolve_stored_model(f"hf://{REPO}")
    hub.requests.clear()
    assert resolve_stored_model(url) == fetched
    assert hub.requests == []
    hub.stop_server()
    assert resolve_stored_model(f"hf://{REPO}@main") == fetched


def test_branch_follows_push_and_commit_is_pinned(hub, model, url, tmp_path):
    assert resolve_stored_model(f"hf://{REPO}").metadata.sha256 == model.metadata.sha256
    better = store_model(tmp_path / "better", seed=1)
    push_model(better, f"hf://{REPO}")
    assert model.path.name not in hub.get_files(REPO)
    assert resolve_stored_model(f"hf://{REPO}").metadata.sha256 == better.metadata.sha256
    assert resolve_stored_model(url).metadata.sha256 == model.metadata.sha256


def test_wrong_hash_is_refused(hub, model, url):
    hub.get_files(REPO)[model.path.name] = bytes(model.metadata.size)
    with pytest.raises(WeightsError, match=r"SHA-256.*push it again"):
        resolve_stored_model(url)


def test_damaged_cache_is_downloaded_again(hub, model, url):
    path = resolve_stored_model(url).path
    path.write_bytes(bytes(model.metadata.size))
    assert resolve_stored_model(url).path.read_bytes() == model.path.read_bytes()
    path.write_bytes(b"cut")
    hub.stop_server()
    with pytest.raises(WeightsError, match=r"cached copy is damaged.*cannot be reached"):
        resolve_stored_model(url)


def test_truncated_download_is_not_cached(hub, model, url):
    hub.truncate_downloads = True
    with pytest.raises(WeightsError, match=r"did not finish.*try again"):
        resolve_stored_model(url)
    assert not list(hub.cache.rglob("*.weights.h5"))
    hub.truncate_downloads = False
    assert resolve_stored_model(url).path.read_bytes() == model.path.read_bytes()


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("hf://someone/absent", "does not exist"),
        (f"hf://{REPO}@v9", "no such branch"),
        ("hf://someone/empty", "weights push"),
        ("hf://discs", "hf://owner/repo"),
        (f"hf://{REPO}@", "hf://owner/repo"),
        (f"hf://{REPO}@a/../b", "hf://owner/repo"),
    ],
)
def test_invalid_address_errors(hub, url, address, message):
    hub.add_commit("someone/empty", {})
    with pytest.raises(WeightsError, match=message):
        resolve_stored_model(address)


@pytest.mark.parametrize("is_offline", [False, True])
def test_offline_error_with_empty_cache(hub, url, is_offline, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(constants, "HF_HUB_OFFLINE", is_offline)
        hub.stop_server()
        with pytest.raises(WeightsError, match=r"cannot be reached.*weights download"):
            resolve_stored_model(url)


def test_private_repository_requires_token(hub, model, url, monkeypatch):
    with monkeypatch.context() as patch:
        patch.delenv("HF_TOKEN")
        with pytest.raises(WeightsError, match="hf auth login"):
            resolve_stored_model(url)
        with pytest.raises(WeightsError, match="hf auth login"):
            push_model(model, "someone/other")


@pytest.mark.parametrize(
    ("status", "headers", "message"),
    [
        (
            401,
            {"X-Error-Message": "Invalid credentials in Authorization header"},
            r"denied access \(HTTP 401",
        ),
        (403, {}, r"denied access \(HTTP 403"),
        (403, {"X-Error-Code": "GatedRepo"}, "gated"),
    ],
)
def test_denied_access_is_not_reported_as_network_error(hub, url, status, headers, message):
    hub.denial = (status, headers)
    with pytest.raises(WeightsError, match=f"{message}.*hf auth login") as error:
        resolve_stored_model(url)
    assert "cannot be reached" not in str(error.value)


def test_concurrent_processes_share_empty_cache(hub, model, url):
    script = (
        "import sys, huggingface_hub.file_download;"
        "from spinezoo.weights.resolve import resolve_stored_model;"
        "print(flush=True); input(); sys.stdout.buffer.write("
        "resolve_stored_model(sys.argv[1]).path.read_bytes())"
    )
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    processes = [subprocess.Popen([sys.executable, "-c", script, url], bufsize=0, **pipes) for _ in range(3)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        process.stdin.write(b"\n")
    assert [process.communicate() for process in processes] == [(model.path.read_bytes(), b"")] * 3


def test_release_moves_models_to_hub(hub, model, tmp_path):
    with use_temporary_manifest(tmp_path):
        before = [release.bundle(model.path.parent, name) for name in ("ivd-mri", "femur")]
        content = get_bundled_path("femur").read_bytes()
        assert CliRunner().invoke(release.main, ["hub", "someone"]).exit_code == 0
        assert [metadata.replace_fields(hub=None) for metadata in list_weights()] == before
        assert list_weights()[1].hub.commit == list(hub.repos["someone/spinezoo-femur"])[-1]
        assert get_bundled_path("ivd-mri").exists() and not get_bundled_path("femur").exists()
        assert not hub.private

        constants.HF_HUB_CACHE = str(tmp_path / "a user's cache")
        hub.add_commit("someone/spinezoo-femur", {})
        hub.requests.clear()
        resolve_stored_model("ivd-mri")
        assert hub.requests == []
        assert resolve_stored_model("femur").path.read_bytes() == content
        hub.stop_server()
        assert resolve_stored_model("femur").path.is_relative_to(constants.HF_HUB_CACHE)


def test_failed_release_keeps_bundled_file(hub, model, tmp_path):
    with use_temporary_manifest(tmp_path):
        metadata = release.bundle(model.path.parent, "femur")
        hub.truncate_downloads = True
        with pytest.raises(WeightsError, match="did not finish"):
            release.publish_model("femur", "someone")
        assert list_weights() == [metadata] and get_bundled_path("femur").exists()

import json
import os
from pathlib import Path

import h5py
import numpy as np
import pytest
from click.testing import CliRunner

import release
from spinezoo import SpinezooError, WeightsError
from spinezoo.cli.app import main
from spinezoo.core import hashing
from spinezoo.imaging.preprocessing import Preprocessing
from spinezoo.models.spec import ModelSpec
from spinezoo.weights import directory as model_directory
from spinezoo.weights.cards import render_hub_card, render_models_page
from spinezoo.weights.directory import METADATA_FILENAME, write_model_directory
from spinezoo.weights.manifest import MANIFEST, get_bundled_path, get_released_metadata, list_weights
from spinezoo.weights.resolve import resolve_stored_model
from spinezoo.weights.source import resolve_model_source
from stored_models import make_kernel, store_model, use_temporary_manifest

ROOT = Path(__file__).parents[2]
SCORE = {"test_set": "held out", "metric": "Dice", "value": np.float32(0.875), "patients": np.int64(7)}


@pytest.fixture
def empty_manifest(tmp_path):
    with use_temporary_manifest(tmp_path):
        yield


def edit_metadata(directory, change):
    metadata = json.loads((directory / METADATA_FILENAME).read_bytes())
    change(metadata)
    (directory / METADATA_FILENAME).write_text(json.dumps(metadata))


def flip_last_byte(path):
    content = path.read_bytes()
    path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))


def test_directory_round_trip(tmp_path):
    spec = ModelSpec(modality="CT", widths=(4, 8, 16), preprocessing=Preprocessing((1, 1, 2), "hounsfield"))
    written = store_model(tmp_path / "mön model", spec=spec, scores=[SCORE], summary="Ribeirão")
    found = resolve_stored_model(str(tmp_path / "mön model"))
    assert found == written
    assert (found.metadata.name, found.metadata.spec, found.metadata.summary) == (
        "mön model",
        spec,
        "Ribeirão",
    )
    assert (found.metadata.scores[0].value, found.metadata.scores[0].patients) == (0.875, 7)
    assert found.path.name.endswith(".weights.h5")


def test_replacing_model_keeps_other_files(tmp_path):
    others = {"notes.txt", "README.md", "model.weights.h5", "model-0123456789ab.weights.h5"}
    for name in others:
        (tmp_path / name).write_text(name)
    first = store_model(tmp_path, seed=1)
    assert resolve_stored_model(tmp_path) == first
    second = store_model(tmp_path, seed=2)
    assert resolve_stored_model(tmp_path) == second != first
    assert {path.name for path in tmp_path.iterdir()} == others | {METADATA_FILENAME, second.path.name}
    assert all((tmp_path / name).read_text() == name for name in others)
    assert store_model(tmp_path, seed=2) == resolve_stored_model(tmp_path)


def test_interrupted_write_keeps_previous_model(tmp_path, monkeypatch):
    old = store_model(tmp_path, seed=1)

    def raise_interrupt(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_model_directory(tmp_path, ModelSpec(), raise_interrupt)
    with pytest.raises(WeightsError, match="license"):
        store_model(tmp_path, seed=2, license="misspelt")
    monkeypatch.setattr(model_directory, "serialize_metadata", raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        store_model(tmp_path, seed=2)
    assert resolve_stored_model(tmp_path) == old


def test_write_refuses_path_of_existing_file(tmp_path):
    (tmp_path / "taken").write_text("mine")
    with pytest.raises(SpinezooError, match="taken"):
        store_model(tmp_path / "taken")
    assert (tmp_path / "taken").read_text() == "mine"


def test_cached_hash_detects_modification(tmp_path, monkeypatch):
    model = store_model(tmp_path)
    hashed, original = [], hashing.hashlib.file_digest
    monkeypatch.setattr(hashing.hashlib, "file_digest", lambda *args: hashed.append(args) or original(*args))
    with monkeypatch.context() as patch:
        patch.setattr(hashing, "_TIMESTAMP_RESOLUTION_SECONDS", -60)
        assert resolve_stored_model(tmp_path) == resolve_stored_model(tmp_path) == model
        assert len(hashed) == 1
    before = model.path.stat()
    flip_last_byte(model.path)
    os.utime(model.path, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(WeightsError, match=f"SHA-256 .* where {model.metadata.sha256}"):
        resolve_stored_model(tmp_path)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda model: model.path.write_bytes(b"cut"), "has 3 bytes"),
        (lambda model: model.path.unlink(), "Copy the whole directory"),
        (lambda model: model.path.with_name(METADATA_FILENAME).unlink(), "A model directory holds"),
        (
            lambda model: model.path.with_name(METADATA_FILENAME).write_bytes(b"\xff{"),
            "not valid model metadata",
        ),
        (lambda model: model.path.with_name(METADATA_FILENAME).write_text("[]"), "not valid model metadata"),
    ],
)
def test_damaged_directory_is_refused(tmp_path, damage, message):
    damage(store_model(tmp_path))
    with pytest.raises(WeightsError, match=message):
        resolve_stored_model(tmp_path)


def test_newer_format_version_requests_upgrade(tmp_path):
    store_model(tmp_path)
    edit_metadata(tmp_path, lambda metadata: metadata.update(format_version=2, spec="changed", novelty=1))
    with pytest.raises(WeightsError, match=r"format version 2.*--upgrade"):
        resolve_stored_model(tmp_path)


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("architecture", "os.system", "architecture"),
        ("config", {}, "config"),
        ("widths", [8, 10**6], "widths"),
        ("widths", [8] * 50, "widths"),
        ("widths", ["8"], "widths"),
        ("in_channels", 0, "in_channels"),
        ("in_channels", 10**6, "in_channels"),
        ("full_resolution_residuals", 50, "full_resolution_residuals"),
        ("locator", "hf://someone/locator", "locator"),
        ("heads", True, "heads"),
        ("skips", "false", "skips"),
        ("patch_shape", [0, 8, 8], "patch_shape"),
        ("classes", ["foreground", "foreground"], "classes"),
        ("foreground", ["disc"], "foreground"),
        ("foreground", [], "foreground"),
        ("preprocessing", {"spacing_mm": [1e-6, 1, 1], "intensity": "relative"}, "spacing"),
        ("preprocessing", {"spacing_mm": [float("nan"), 1, 1], "intensity": "relative"}, "spacing"),
        ("preprocessing", {"spacing_mm": [1, 1], "intensity": "relative"}, "spacing"),
        ("preprocessing", {"spacing_mm": [1, 1, 1]}, "lacks intensity"),
    ],
)
def test_invalid_spec_is_refused(tmp_path, field, value, message):
    store_model(tmp_path, spec=ModelSpec(widths=(8, 16), deep_supervision=False))
    edit_metadata(tmp_path, lambda metadata: metadata["spec"].update({field: value}))
    with pytest.raises(WeightsError, match=rf"valid model metadata \(.*{message}"):
        resolve_stored_model(tmp_path)


def test_sha256_with_path_separators_is_refused(tmp_path):
    store_model(tmp_path)
    edit_metadata(tmp_path, lambda metadata: metadata.update(sha256="/../" * 16))
    with pytest.raises(WeightsError, match="sha256"):
        resolve_stored_model(tmp_path)


def test_invalid_weights_argument_errors(tmp_path, empty_manifest):
    model = store_model(tmp_path / "model")
    release.bundle(tmp_path / "model", "ivd-mri")
    for weights, message in [
        ("ivd_mri", "Did you mean 'ivd-mri'"),
        ("", "no model called"),
        ("x" * 5000, "no model called"),
        (None, "released name"),
        (model.path, "is a file"),
        (tmp_path / "absent", "A model directory holds"),
    ]:
        with pytest.raises(WeightsError, match=message):
            resolve_stored_model(weights)


def test_name_of_released_model_and_local_directory_is_refused(tmp_path, empty_manifest, monkeypatch):
    monkeypatch.chdir(tmp_path)
    store_model("run", seed=1)
    released = release.bundle("run", "femur")
    Path("femur").mkdir()
    assert resolve_stored_model("femur").metadata == released
    assert CliRunner().invoke(main, "weights download femur -o femur").exit_code == 0
    assert resolve_stored_model("femur").metadata == released

    local = store_model("femur")
    with pytest.raises(WeightsError, match=r"ambiguous.*'\./femur'.*'released:femur'"):
        resolve_stored_model("femur")
    assert resolve_stored_model("released:femur").metadata == released
    assert resolve_stored_model("./femur") == resolve_stored_model(Path("femur")) == local
    assert CliRunner().invoke(main, "weights verify").stdout.startswith("femur: ok")


@pytest.mark.parametrize("is_damaged", [False, True])
def test_download_replaces_different_model_only_with_overwrite(tmp_path, is_damaged):
    source, existing = store_model(tmp_path / "source"), store_model(tmp_path / "output", seed=1)
    if is_damaged:
        edit_metadata(tmp_path / "output", lambda metadata: metadata.update(typo=1))
    contents = {path: path.read_bytes() for path in existing.path.parent.iterdir()}
    arguments = ["weights", "download", str(tmp_path / "source"), "-o", str(tmp_path / "output")]

    result = CliRunner().invoke(main, arguments)
    assert result.exit_code == 1
    assert "--overwrite" in result.stderr
    assert {path: path.read_bytes() for path in existing.path.parent.iterdir()} == contents

    assert CliRunner().invoke(main, [*arguments, "--overwrite"]).exit_code == 0
    assert resolve_stored_model(tmp_path / "output").metadata == source.metadata
    assert CliRunner().invoke(main, arguments).exit_code == 0


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_metadata_with_byte_order_mark(tmp_path, encoding):
    model = store_model(tmp_path, summary="Ribeirão")
    path = tmp_path / METADATA_FILENAME
    path.write_text(path.read_text("utf-8"), encoding, newline="\r\n")
    assert resolve_stored_model(tmp_path) == model


def test_grader_has_card_and_is_refused_for_segmentation(tmp_path):
    spec = ModelSpec("disc_grader", classes=("I", "II"), foreground=(), modality="MR")
    card = render_hub_card(store_model(tmp_path, spec=spec).metadata, "someone/grader")
    assert "spinezoo measure" in card
    assert "spinezoo segment" not in card
    with pytest.raises(WeightsError, match="grades discs"):
        resolve_model_source(tmp_path)


def test_card_links_licences_and_notes_third_party_copies(tmp_path):
    femur = get_released_metadata("femur")
    card = render_hub_card(femur, "someone/femur")
    assert "[CC BY-SA 4.0](https://creativecommons.org/licenses/by-sa/4.0/)" in card
    assert "[CC BY 3.0](https://creativecommons.org/licenses/by/3.0/)" in card
    assert "third-party copies" in card
    own_data = femur.replace_fields(training_data=[{"name": "Local scans", "credit": "A hospital"}])
    assert "third-party copies" not in render_hub_card(own_data, "someone/femur")


def test_bundle_stores_float16_kernels_without_optimizer(tmp_path, empty_manifest):
    def save_weights(path):
        with h5py.File(path, "w") as file:
            file["layers/conv/vars/0"], file["layers/conv/vars/1"] = make_kernel(), np.float32([1e-9, 1e9])
            file["optimizer/vars/0"] = make_kernel()
            file.create_group("layers/relu/vars").attrs["name"] = "relu"

    write_model_directory(tmp_path / "run", ModelSpec(), save_weights, summary="From the directory.")
    metadata = release.bundle(tmp_path / "run", "tiny", licence="CC BY 4.0")
    assert (metadata.name, metadata.summary, metadata.licence) == ("tiny", "From the directory.", "CC BY 4.0")
    with h5py.File(resolve_stored_model("tiny").path) as file:
        assert list(file) == ["layers"]
        assert file["layers/relu/vars"].attrs["name"] == "relu"
        np.testing.assert_array_equal(
            file["layers/conv/vars/0"][()], make_kernel().astype("float16"), strict=True
        )
        np.testing.assert_array_equal(file["layers/conv/vars/1"][()], np.float32([1e-9, 1e9]), strict=True)
    assert release.bundle(tmp_path / "run", "tiny", licence="CC BY 4.0") == metadata


def test_bundle_refuses_values_beyond_float16(tmp_path, empty_manifest):
    def save_weights(path):
        with h5py.File(path, "w") as file:
            file["kernel"] = make_kernel() * 1e6

    write_model_directory(tmp_path / "run", ModelSpec(), save_weights)
    with pytest.raises(WeightsError, match="float16"):
        release.bundle(tmp_path / "run", "tiny")
    assert not list_weights() and not get_bundled_path("tiny").exists()


def test_scores_are_reset_when_weights_change(tmp_path, empty_manifest):
    store_model(tmp_path / "run")
    first, second = (release.bundle(tmp_path / "run", name) for name in ("first", "second"))
    release.update_card("first", scores=[SCORE])
    assert list_weights() == [first.replace_fields(scores=[SCORE]), second]
    assert "| held out | Dice | 0.875 | 7 |" in release.MODELS_PAGE.read_text()
    store_model(tmp_path / "run", seed=1)
    release.bundle(tmp_path / "run", "first")
    assert [(metadata.name, metadata.scores) for metadata in list_weights()] == [
        ("first", ()),
        ("second", ()),
    ]


def test_card_escapes_markdown(tmp_path):
    metadata = store_model(
        tmp_path,
        licence="CC BY-SA 4.0",
        known_failures=["<script>\n# [x](y)"],
        training_data=[{"name": "a|b", "credit": "Someone", "licence": "CC0", "labelled_by": "a model"}],
        training={"command": "python train.py", "seed": 0, "minutes": 12.04},
    ).metadata
    card = render_hub_card(metadata, "someone/model")
    assert "\nlicense: cc-by-sa-4.0\n" in card
    assert r"- \<script\> \# \[x\](y)" in card
    assert r"| a\|b | Someone | CC0 | a model |" in card
    assert "    python train.py\n\nSeed: 0. Time: 12 minutes." in card
    assert "\nlicense: other\n" in render_hub_card(
        metadata.replace_fields(licence="ask: me"), "someone/model"
    )


def test_list_download_and_verify_commands(tmp_path, empty_manifest):
    store_model(tmp_path / "run")
    for name in ("bad", "good"):
        release.bundle(tmp_path / "run", name, licence="CC BY 4.0")
    run = CliRunner().invoke
    assert run(main, "weights list").stdout.splitlines()[2].split()[:5] == [
        "good",
        "any",
        "0.0",
        "MB",
        "bundled",
    ]
    assert run(main, ["weights", "download", "good", "-o", str(tmp_path / "copy")]).exit_code == 0
    assert resolve_stored_model(tmp_path / "copy").metadata == resolve_stored_model("good").metadata
    flip_last_byte(get_bundled_path("bad"))
    result = run(main, "weights verify")
    assert result.exit_code == 1
    assert result.stdout.startswith("bad: FAILED\ngood: ok")
    assert "SHA-256" in result.stderr


def test_released_models_match_checksums_and_size_limit():
    models = [
        metadata for metadata in list_weights() if not metadata.hub or metadata.name in release.ALWAYS_BUNDLED
    ]
    files = {path.name for path in get_bundled_path("any").parent.iterdir()}
    assert files == {get_bundled_path(metadata.name).name for metadata in models}
    assert [resolve_stored_model(metadata.name).metadata for metadata in models] == models
    assert 0 < sum(metadata.size for metadata in models) < 30e6


def test_top_level_manifest_equals_package_manifest():
    # Where Git cannot make links, it writes the link's target into a plain file.
    link_target = b"spinezoo/weights/weights_manifest.json"
    assert (ROOT / "weights_manifest.json").read_bytes() in (MANIFEST.read_bytes(), link_target)


def test_models_page_is_current():
    page = (ROOT / "docs" / "models.md").read_text(encoding="utf-8")
    assert page == render_models_page(list_weights()), "run: python recipes/release.py docs"

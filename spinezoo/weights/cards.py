"""Renders model metadata as Markdown model cards."""

import re
from collections.abc import Iterable, Sequence

from huggingface_hub import ModelCardData
from tabulate import tabulate

from spinezoo.weights.licences import find_licence
from spinezoo.weights.manifest import list_weights
from spinezoo.weights.metadata import ModelMetadata, Training

_NOTICE = "This is research software and not a medical device. Check every result before you rely on it."
_THIRD_PARTY_NOTICE = (
    "The public data sets behind the released weights were taken from third-party copies, which were not "
    "checksummed against the originals."
)
_NETWORK_NAMES = {"dsms_fcn": "3D DSMS-FCN", "patch_cnn": "2D patch CNN", "disc_grader": "Disc grader"}
_INTENSITY_NAMES = {"hounsfield": "Hounsfield units", "relative": "any intensity scale"}


class _Markdown(str):
    """A table cell that is already escaped."""


def render_hub_card(metadata: ModelMetadata, repo: str) -> str:
    """Return the README.md of the hub repository `repo`."""
    # The hub rejects a card whose licence is not one of its own identifiers.
    licence = find_licence(metadata.licence)
    fallback_licence = "unknown" if metadata.licence == "unknown" else "other"
    card_data = ModelCardData(
        library_name="spinezoo",
        pipeline_tag="image-classification" if _is_grader(metadata) else "image-segmentation",
        license=licence.spdx_id.lower() if licence else fallback_licence,
        tags=["keras", "medical-imaging"],
    )
    front_matter = f"---\n{card_data.to_yaml()}\n---"
    return _join_blocks([front_matter, *_render_card(metadata, f"hf://{repo}", "#"), _NOTICE])


def render_models_page(models: Sequence[ModelMetadata]) -> str:
    """Return the page of the manual that holds every released model's card."""
    rows = [
        (m.name, m.spec.modality or "any", f"{m.size / 1e6:.1f} MB", _link_licences(m.licence))
        for m in models
    ]
    return _join_blocks(
        [
            "<!-- Generated from weights_manifest.json by: python recipes/release.py docs -->",
            "# Released models",
            _NOTICE,
            _render_table(("Name", "Modality", "Size", "Licence"), rows),
            *(block for metadata in models for block in _render_card(metadata, metadata.name, "##")),
        ]
    )


def _render_card(metadata: ModelMetadata, weights: str, heading: str) -> list[str]:
    scores = [
        (s.test_set, s.metric, f"{s.value:.3f}".removesuffix(".000"), s.patients) for s in metadata.scores
    ]
    sections = {
        "Scores": scores and _render_table(("Test set", "Metric", "Value", "Patients"), scores),
        "Known failures": "\n".join(f"- {_escape_text(failure)}" for failure in metadata.known_failures),
        "Training data": metadata.training_data and _render_training_data(metadata),
        "Training": metadata.training and _render_training(metadata.training),
    }
    return [
        f"{heading} {_escape_text(metadata.name)}",
        _escape_text(metadata.summary),
        _render_code_block(_get_usage(metadata, weights)),
        _render_table(("Property", "Value"), _list_properties(metadata)),
        *(f"{heading}# {title}\n\n{body or 'Not recorded.'}" for title, body in sections.items()),
    ]


def _get_usage(metadata: ModelMetadata, weights: str) -> str:
    if _is_grader(metadata):
        return "spinezoo measure LABELS SCAN"
    if any(model.spec.heads and model.spec.locator == metadata.name for model in list_weights()):
        # A locator has no command of its own.
        return ""
    return f"spinezoo segment SCAN --weights {weights} -o labels.nii.gz"


def _list_properties(metadata: ModelMetadata) -> list[tuple[str, str]]:
    spec, preprocessing = metadata.spec, metadata.spec.preprocessing
    spacing = " x ".join(f"{mm:g}" for mm in preprocessing.spacing_mm)
    properties = {
        "Network": _NETWORK_NAMES[spec.architecture] + (" with offset and level heads" if spec.heads else ""),
        "Input": f"{spec.modality or 'Any modality'}, in {_INTENSITY_NAMES[preprocessing.intensity]}",
        "Voxel spacing": "" if _is_grader(metadata) else f"{spacing} mm (left-right, head-foot, front-back)",
        "Classes": ", ".join(spec.classes),
        "Foreground classes": ", ".join(spec.foreground),
        "Locator": spec.locator or "",
        "Licence": _link_licences(metadata.licence),
        "SHA-256": metadata.sha256,
        "Hub": metadata.hub.url if metadata.hub else "",
    }
    return [(name, value) for name, value in properties.items() if value]


def _render_training_data(metadata: ModelMetadata) -> str:
    rows = [(d.name, d.credit, _link_licences(d.licence), d.labelled_by) for d in metadata.training_data]
    table = _render_table(("Data", "Credit", "Licence", "Labelled by"), rows)
    released_credits = {data_set.credit for model in list_weights() for data_set in model.training_data} - {
        ""
    }
    has_released_data = any(data_set.credit in released_credits for data_set in metadata.training_data)
    return f"{table}\n\n{_THIRD_PARTY_NOTICE}" if has_released_data else table


def _render_training(training: Training) -> str:
    details = [
        "" if training.seed is None else f"Seed: {training.seed}.",
        "" if training.minutes is None else f"Time: {round(training.minutes, 1):g} minutes.",
        training.hardware and f"Hardware: {_escape_text(training.hardware)}.",
    ]
    return _join_blocks([_render_code_block(training.command), " ".join(filter(None, details))]).rstrip()


def _is_grader(metadata: ModelMetadata) -> bool:
    return metadata.spec.architecture == "disc_grader"


def _link_licences(names: str) -> _Markdown:
    """Link each known licence in a semicolon-separated list to its text."""
    items = [(_escape_text(name), find_licence(name)) for name in names.split(";")]
    return _Markdown("; ".join(f"[{text}]({licence.uri})" if licence else text for text, licence in items))


def _render_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    cells = [
        [cell if isinstance(cell, _Markdown) else _escape_text(str(cell)) for cell in row] for row in rows
    ]
    return str(tabulate(cells, header, tablefmt="github", disable_numparse=True, stralign=None))


def _render_code_block(text: str) -> str:
    """Return an indented block, which unlike a fenced one cannot be closed by its content."""
    return "\n".join(f"    {line}" for line in text.splitlines())


def _escape_text(text: str) -> str:
    """Return `text` on one line, with Markdown and HTML syntax escaped."""
    return re.sub(r"([\\`*_\[\]<>|&#~])", r"\\\1", " ".join(text.split()))


def _join_blocks(blocks: Iterable[str]) -> str:
    return "\n\n".join(filter(None, blocks)) + "\n"

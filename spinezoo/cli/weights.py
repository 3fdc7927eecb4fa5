"""`spinezoo weights`: list, download, verify and share models."""

from pathlib import Path
from textwrap import shorten

import click

from spinezoo.cli.tables import echo_table
from spinezoo.core.errors import WeightsError


@click.group("weights")
def command() -> None:
    """List, download, verify and share models.

    A MODEL is a released name, a model directory or hf://owner/repo@revision.
    """


@command.command("list")
def list_models() -> None:
    """List the released models."""
    from spinezoo.weights.manifest import get_bundled_path, list_weights

    rows = [
        (
            model.name,
            model.spec.modality or "any",
            f"{model.size / 1e6:.1f} MB",
            "bundled" if get_bundled_path(model.name).exists() else "hub" if model.hub else "missing",
            model.licence,
            shorten(model.summary, 60, placeholder="..."),
        )
        for model in list_weights()
    ]
    echo_table(("name", "modality", "size", "source", "licence", "summary"), rows)


@command.command("download")
@click.argument("models", metavar="[MODEL]...", nargs=-1)
@click.option(
    "-o",
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    help="Also copy one model to this directory.",
)
@click.option("--overwrite", is_flag=True, help="Replace a different model in the output directory.")
def download_models(models: tuple[str, ...], output: Path | None, overwrite: bool) -> None:
    """Fetch models for use offline; by default, every released one."""
    from spinezoo.weights.directory import check_model_output, copy_model_directory
    from spinezoo.weights.resolve import RELEASED_PREFIX, resolve_stored_model

    if output and len(models) != 1:
        raise click.UsageError(
            f"A model directory holds one model, so --output needs one MODEL, not {len(models)}."
        )
    for name in models or _list_released_names():
        model = resolve_stored_model(name, progress=True)
        if output:
            check_model_output(output, overwrite, model.metadata.sha256)
        path = copy_model_directory(model, output).path.parent if output else model.path
        click.echo(f"{name.removeprefix(RELEASED_PREFIX)}: {path}")


@command.command("verify")
@click.argument("models", metavar="[MODEL]...", nargs=-1)
def verify_models(models: tuple[str, ...]) -> None:
    """Check models against their SHA-256; by default, every released one."""
    from spinezoo.weights.resolve import RELEASED_PREFIX, resolve_stored_model

    error_messages = []
    for name in models or _list_released_names():
        label = name.removeprefix(RELEASED_PREFIX)
        try:
            click.echo(f"{label}: ok, SHA-256 {resolve_stored_model(name, progress=True).metadata.sha256}")
        except WeightsError as error:
            click.echo(f"{label}: FAILED")
            error_messages.append(str(error))
    if error_messages:
        raise WeightsError("\n".join(error_messages))


@command.command("push")
@click.argument("model")
@click.argument("repo")
@click.option("--public", is_flag=True, help="Make a new repository public. It is private otherwise.")
def push_model(model: str, repo: str, public: bool) -> None:
    """Upload MODEL and a model card to the hub repository REPO (owner/name).

    Prints the address to pass as --weights. No other file of the directory is uploaded.
    """
    from spinezoo.weights import upload
    from spinezoo.weights.resolve import resolve_stored_model

    click.echo(upload.push_model(resolve_stored_model(model, progress=True), repo, public=public).url)


def _list_released_names() -> list[str]:
    from spinezoo.weights.manifest import list_weights
    from spinezoo.weights.resolve import RELEASED_PREFIX

    return [RELEASED_PREFIX + model.name for model in list_weights()]

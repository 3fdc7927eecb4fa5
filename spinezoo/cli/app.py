"""The `spinezoo` command. A subcommand imports NumPy and other slow modules only when it runs."""

import atexit
import gc
import os
import warnings
from importlib import import_module
from typing import Any

import click

from spinezoo.core.errors import SpinezooError
from spinezoo.core.native_logs import SILENCE_VARIABLE
from spinezoo.version import __version__

_MAX_CAUSE_LENGTH = 200
# The module and attribute of each subcommand, in the order of --help.
_COMMANDS = {
    "demo": ("demo", "command"),
    "anatomy": ("segment", "anatomy"),
    "ivd": ("segment", "ivd"),
    "spine": ("segment", "spine"),
    "segment": ("segment", "command"),
    "measure": ("measure", "command"),
    "cohort": ("cohort", "command"),
    "series": ("series", "command"),
    "evaluate": ("evaluate", "command"),
    "finetune": ("finetune", "command"),
    "weights": ("weights", "command"),
    "export": ("export", "command"),
}


class _LazyGroup(click.Group):
    """A group that imports a subcommand on demand, and reports an expected error as one message."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module, name = _COMMANDS[cmd_name]
        return getattr(import_module(f"spinezoo.cli.{module}"), name)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click then exits without a message, as `spinezoo ... | head` requires.
        except (SpinezooError, OSError) as error:
            raise click.ClickException(str(error)) from error
        except MemoryError as error:
            raise click.ClickException(_format_memory_error(error)) from error

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        _configure_process()
        return super().__call__(*args, **kwargs)


def _format_memory_error(error: MemoryError) -> str:
    """Return a one-line message. A backend's own message can run to many lines."""
    cause = str(error).strip().partition("\n")[0].rstrip(".")[:_MAX_CAUSE_LENGTH]
    return (
        f"Out of memory{f' ({cause})' if cause else ''}. Close other programs, crop the scan, "
        "or pass a smaller --tile or --batch-size."
    )


def _configure_process() -> None:
    """Apply the process-wide settings, which the library itself must not change."""
    if "TF_CPP_MIN_LOG_LEVEL" not in os.environ:
        os.environ.update({"TF_CPP_MIN_LOG_LEVEL": "3", SILENCE_VARIABLE: "1"})
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    # Imports create many long-lived objects, which garbage collection would traverse to no effect.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)


@click.group(
    cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(__version__, prog_name="spinezoo", message="%(prog)s %(version)s")
def main() -> None:
    """Segment the spine in MRI and CT. Research software, not a medical device."""

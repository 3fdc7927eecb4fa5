"""The output options of the commands that produce one result: validation before any work, and writing."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from spinezoo.core.errors import InputError
from spinezoo.core.files import format_path

if TYPE_CHECKING:
    from spinezoo.anatomy import Anatomy
    from spinezoo.result import Segmentation

_FILE = click.Path(path_type=Path)
_DIRECTORY = click.Path(file_okay=False, path_type=Path)
_LABEL_FORMATS = ".nii.gz, .seg.nrrd, .mha, .dcm or .stl"
_TABLE_SUFFIXES = (".csv", ".json")


def build_output_options(is_anatomy: bool) -> list[click.Parameter]:
    """Return the options whose values make an `OutputPaths`."""
    contents = f"the labels ({_LABEL_FORMATS})" + (
        " or the measurements (.csv or .json)" if is_anatomy else ""
    )
    options: list[click.Parameter] = [
        click.Option(
            ["-o", "--output", "outputs"],
            type=_FILE,
            required=not is_anatomy,
            multiple=True,
            help=f"Where to write {contents}. May be repeated.",
        ),
        click.Option(["--plot"], type=_FILE, help="Write an overlay: .png, .jpg, .tif or .pdf."),
        click.Option(["--surfaces"], type=_DIRECTORY, help="Write one STL file for each structure."),
        click.Option(["--label-table"], type=_FILE, help="Write the names and colours for ITK-SNAP here."),
    ]
    if is_anatomy:
        plot_help = "Write an overlay with the measured lines and angles."
        return [*options, click.Option(["--plot-measurements"], type=_FILE, help=plot_help)]
    return [
        *options,
        click.Option(["--probability"], type=_FILE, help="Write the probability of the mask, as a volume."),
        click.Option(["--class-probabilities"], type=_DIRECTORY, help="Write the probability of each class."),
    ]


@dataclass(frozen=True)
class OutputPaths:
    """The paths that the user asked for. The field names are those of the options."""

    outputs: tuple[Path, ...] = ()
    plot: Path | None = None
    plot_measurements: Path | None = None
    surfaces: Path | None = None
    label_table: Path | None = None
    probability: Path | None = None
    class_probabilities: Path | None = None

    @classmethod
    def pop_from(cls, options: dict[str, Any]) -> OutputPaths:
        """Remove the output options from `options`, and return them."""
        return cls(**{field.name: options.pop(field.name) for field in fields(cls) if field.name in options})

    @property
    def needs_probability(self) -> bool:
        return bool(self.probability or self.class_probabilities)

    def validate(self, scans: Sequence[str], is_anatomy: bool, labels: str | None = None) -> None:
        """Refuse a path that could otherwise only fail, or destroy data, after the work is done."""
        _import_nibabel_without_pydicom()
        from spinezoo.io.formats import VOLUME_SUFFIXES, get_suffix
        from spinezoo.io.reading import resolve_input_path
        from spinezoo.io.writing import check_output
        from spinezoo.result import SAVE_SUFFIXES
        from spinezoo.visualization.formats import PICTURE_SUFFIXES

        sources = [resolve_input_path(scan) for scan in scans]
        output_suffixes = SAVE_SUFFIXES + (_TABLE_SUFFIXES if is_anatomy else ())
        candidates = [
            *((path, output_suffixes) for path in self.outputs),
            (self.plot, PICTURE_SUFFIXES),
            (self.plot_measurements, PICTURE_SUFFIXES),
            (self.probability, VOLUME_SUFFIXES),
            (self.label_table, (".txt", ".label")),
        ]
        files = [(path, suffixes) for path, suffixes in candidates if path]
        for path, suffixes in files:
            for source in sources:
                check_output(path, source)
            if get_suffix(path) not in suffixes:
                raise InputError(
                    f"The suffix of {format_path(path)} is not a format of that output. "
                    f"Use one of {', '.join(suffixes)}."
                )
            if (
                labels
                and path.expanduser().exists()
                and path.expanduser().samefile(resolve_input_path(labels))
            ):
                raise InputError(
                    f"The output {format_path(path)} would overwrite the input labels. Choose another path."
                )
        directories = [path for path in (self.surfaces, self.class_probabilities) if path]
        for directory in directories:
            check_output(directory / "segment", None)
        _reject_equal_paths([*(path for path, _ in files), *dict.fromkeys(directories)])

    def write_segmentation(self, result: Segmentation) -> list[Path]:
        """Write every requested output of `result`, and return the files."""
        from spinezoo.io.segments import build_segment_paths
        from spinezoo.io.writing import write_volume

        written = [file for path in self.outputs for file in result.save(path)]
        volumes = [(self.probability, result.probability)] if self.probability else []
        if self.class_probabilities and (probabilities := result.class_probabilities) is not None:
            paths = build_segment_paths(self.class_probabilities, result.class_names, ".nii.gz")
            _reject_equal_paths([*self.outputs, *(path for path, _ in volumes), *paths])
            volumes += [(path, probabilities[..., index]) for index, path in enumerate(paths)]
        for path, voxels in volumes:
            if voxels is not None:
                write_volume(result.scan.with_voxels(voxels), path)
                written.append(path)
        return written + self._write_shared_outputs(result)

    def write_anatomy(self, result: Anatomy) -> list[Path]:
        """Write every requested output of `result`, and return the files."""
        from spinezoo.io.formats import get_suffix

        written = []
        for path in self.outputs:
            if get_suffix(path) in _TABLE_SUFFIXES:
                from spinezoo.cli.measurement_files import write_measurements

                write_measurements(result, path)
                written.append(path)
            else:
                written += result.save(path, label_table=self.label_table is None)
        if self.plot_measurements:
            result.plot(self.plot_measurements, measurements=True)
            written.append(self.plot_measurements)
        return list(dict.fromkeys(written + self._write_shared_outputs(result)))

    def _write_shared_outputs(self, result: Segmentation | Anatomy) -> list[Path]:
        writers: list[tuple[Path | None, Callable[[Path], object]]] = [
            (self.plot, result.plot),
            (self.label_table, result.save_label_table),
        ]
        written = []
        for path, write_file in writers:
            if path:
                write_file(path)
                written.append(path)
        if self.surfaces:
            result.save_surfaces(self.surfaces)
            written.append(self.surfaces)
        return written


def _import_nibabel_without_pydicom() -> None:
    """Import nibabel without its optional pydicom, which takes several times as long as nibabel itself.

    nibabel uses pydicom only to parse the DICOM extension of a NIfTI header, which spinezoo never reads.
    pydicom remains importable for DICOM input.
    """
    if "pydicom" not in sys.modules:
        sys.modules["pydicom"] = None  # type: ignore[assignment]
        try:
            import nibabel  # noqa: F401
        finally:
            del sys.modules["pydicom"]


def _reject_equal_paths(paths: Sequence[Path]) -> None:
    """Refuse two paths of one file. Case is ignored, as on Windows and macOS."""
    seen = set()
    for path in paths:
        if (key := str(path.expanduser().resolve()).casefold()) in seen:
            raise InputError(f"{format_path(path)} is given for two outputs. Give each its own path.")
        seen.add(key)

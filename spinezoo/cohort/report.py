"""`report.html`: an offline page of thumbnails in review order, with a slice viewer."""

import base64
import os
from collections import Counter
from pathlib import Path
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined

from spinezoo.cohort.kinds import CohortKind
from spinezoo.cohort.models import CohortModel
from spinezoo.cohort.output_directory import prepare_summary_replacement
from spinezoo.cohort.records import Cohort, ScanRecord, format_counts
from spinezoo.cohort.rows import select_rows
from spinezoo.cohort.store import get_slices_path
from spinezoo.core.files import write_atomically
from spinezoo.core.structures import STRUCTURES
from spinezoo.version import __version__

# The heading and the format of each column that the report shows, where a scan has a value in it.
_COLUMNS = {
    "disc": {
        "height_mm": ("Height (mm)", ".1f"),
        "canal_diameter_mm": ("Canal (mm)", ".1f"),
        "slip_mm": ("Slip (mm)", "z.1f"),
        "pfirrmann_grade": ("Pfirrmann", "d"),
        "volume_mm3": ("Volume (mm³)", ",.0f"),
    },
    "vertebra": {
        "middle_height_mm": ("Height (mm)", ".1f"),
        "genant_grade": ("Genant", "d"),
        "core_hu": ("Core (HU)", "z.0f"),
        "volume_mm3": ("Volume (mm³)", ",.0f"),
    },
}
_ANGLES = {
    "lumbar_lordosis_degrees": "Lordosis",
    "thoracic_kyphosis_degrees": "Kyphosis",
    "cobb_degrees": "Cobb",
}


def write_report(cohort: Cohort, kind: CohortKind, models: list[CohortModel]) -> None:
    """Stream the page to disk, so that one thumbnail at a time is in memory."""
    environment = Environment(
        loader=PackageLoader("spinezoo.cohort"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        format_value=format,
        list_tags=_list_tags,
        encode_data_url=_encode_data_url,
        get_slices_url=lambda thumbnail: _get_relative_url(get_slices_path(thumbnail), cohort.output),
        select_rows=select_rows,
    )
    stream = environment.get_template("report.html.j2").stream(
        cohort=cohort,
        title=f"{kind.title} in {cohort.output.name}",
        summary=format_counts(cohort),
        version=__version__,
        model_names=[f"{model.name} ({model.settings.weights_sha256[:12]})" for model in models],
        tag_counts=Counter(tag for scan in cohort.scans for tag in _list_tags(scan)).most_common(),
        structures=[STRUCTURES[name] for name in kind.tables],
        columns=_COLUMNS,
        angles=_ANGLES,
    )
    with write_atomically(cohort.report) as staged:
        stream.dump(str(staged), encoding="utf-8", errors="backslashreplace")
        prepare_summary_replacement(cohort.report, staged)


def _list_tags(scan: ScanRecord) -> list[str]:
    """Return the values of the page's filter that match `scan`."""
    return list(dict.fromkeys([scan.status, *["edited"] * scan.edited, *(flag.code for flag in scan.flags)]))


def _encode_data_url(path: Path) -> str:
    return f"data:image/jpeg;base64,{base64.b64encode(path.read_bytes()).decode()}"


def _get_relative_url(path: Path, directory: Path) -> str:
    return quote(os.fsencode(path.relative_to(directory).as_posix()))

"""The error of the measurements on phantoms, and their agreement and time on real scans.

python benchmarks/measurements.py phantoms [--count N]
python benchmarks/measurements.py validation [--data DIRECTORY]

Run the `test` split for a release candidate only.
"""

import argparse
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import spinezoo
from spinezoo.analysis.anatomy_measurements import AnatomyMeasurements, measure_anatomy
from spinezoo.core.segments import ANATOMY_STRUCTURES
from spinezoo.imaging.volume import Volume

sys.path.insert(0, str(Path(__file__).parents[1] / "recipes"))
from references import iter_references

type Differences = dict[str, list[float]]

PHANTOM_GRIDS = [
    ("MR", (2.4, 0.7, 0.7)),
    ("MR", (4.4, 0.6, 0.6)),
    ("MR", (5.0, 0.8, 0.8)),
    ("CT", (1.0, 1.0, 1.0)),
    ("CT", (1.5, 1.5, 1.5)),
    ("CT", (1.0, 2.5, 1.0)),
]
HEIGHTS = ("anterior_height_mm", "middle_height_mm", "posterior_height_mm")
# The columns of the tables, and the fields that each one pools.
VERTEBRA_COLUMNS = {"Body heights (mm)": HEIGHTS, "Core (HU)": ("core_hu",)}
DISC_COLUMNS = {
    "Disc height (mm)": ("height_mm",),
    "Disc thirds (mm)": HEIGHTS,
    "Wedge (°)": ("wedge_degrees",),
    "Disc depth (mm)": ("depth_mm",),
    "Disc width (mm)": ("width_mm",),
    "Slip (mm)": ("slip_mm",),
    "Canal diameter (mm)": ("canal_diameter_mm",),
    "Canal area (mm²)": ("canal_area_mm2",),
}
ANGLE_COLUMNS = {
    "Lordosis (°)": ("lumbar_lordosis_degrees",),
    "Kyphosis (°)": ("thoracic_kyphosis_degrees",),
    "Cobb (°)": ("cobb_degrees",),
}
MAX_MATCH_DISTANCE_MM = 10


def add_differences(differences: Differences, columns: dict, first: object, second: object) -> None:
    for column, names in columns.items():
        for name in names:
            values = getattr(first, name, None), getattr(second, name, None)
            if None not in values:
                differences[column].append(abs(values[0] - values[1]))


def print_table(tables: dict[str, Differences]) -> None:
    """Print a row for each measurement and a column for each of `tables`."""
    print("| Mean / largest (count) |", " | ".join(tables), "|\n|---" + "|---" * len(tables) + "|")
    for column in VERTEBRA_COLUMNS | DISC_COLUMNS | ANGLE_COLUMNS:
        cells = [
            f"{np.mean(values):.2f} / {max(values):.2f} ({len(values)})" if values else ""
            for values in (differences[column] for differences in tables.values())
        ]
        if any(cells):
            print(f"| {column} |", " | ".join(cells), "|")


def make_deformed_phantom(modality: str, spacing: tuple[float, ...], seed: int) -> spinezoo.Phantom:
    """Return a phantom with a fracture, a slip and a stenosis. Odd seeds are tilted and scoliotic."""
    random, is_ct = np.random.default_rng(seed), modality == "CT"
    return spinezoo.make_phantom(
        modality,
        spacing=spacing,
        field_of_view=(130, 470, 170) if is_ct else (100, 260, 150),
        centre="T12" if is_ct else "L3",
        highest_level="T4" if is_ct else "T9",
        tilt=random.uniform(-10, 10, 3) * (seed % 2),
        seed=seed,
        fractures={str(random.choice(["T12", "L1", "L2", "L3"])): random.uniform(0.2, 0.5)},
        slips={str(random.choice(["L4-L5", "L5-S1"])): random.uniform(-4, 8)},
        canal_scales={"L3-L4": random.uniform(0.4, 1)},
        scoliosis_degrees=random.uniform(-25, 25) * (seed % 2),
        lordosis_scale=random.uniform(0.6, 1.2),
    )


def add_phantom_errors(differences: Differences, phantom: spinezoo.Phantom) -> None:
    measured = measure_anatomy(phantom.scan.with_voxels(phantom.anatomy_labels), phantom.scan)
    truth, shapes = phantom.anatomy_truth, {shape.level: shape for shape in phantom.truth}
    for vertebra in measured.vertebrae:
        add_differences(differences, VERTEBRA_COLUMNS, vertebra, truth.vertebrae[vertebra.level])
    for disc in measured.discs:
        for expected in (truth.discs.get(disc.level), shapes.get(disc.level)):
            add_differences(differences, DISC_COLUMNS, disc, expected)
    add_differences(differences, ANGLE_COLUMNS, measured.alignment, truth)


def print_phantom_errors(count: int) -> None:
    tables: dict[str, Differences] = {}
    for modality, spacing in PHANTOM_GRIDS:
        differences = tables[f"{modality} {' x '.join(map(str, spacing))}"] = defaultdict(list)
        for seed in range(100, 100 + count):
            add_phantom_errors(differences, make_deformed_phantom(modality, spacing, seed))
    print_table(tables)


def match_records(first: tuple, second: tuple, by_level: bool) -> Iterator[tuple]:
    """Yield the pairs of records with the same level, or else with the same position."""
    for record in first:
        for other in second:
            distance = np.linalg.norm(np.subtract(record.centroid_mm, other.centroid_mm))
            if (
                (record.level and record.level == other.level)
                if by_level
                else distance < MAX_MATCH_DISTANCE_MM
            ):
                yield record, other


def add_agreement(
    differences: Differences, first: AnatomyMeasurements, second: AnatomyMeasurements, by_level: bool = False
) -> None:
    for pair in match_records(first.vertebrae, second.vertebrae, by_level):
        add_differences(differences, VERTEBRA_COLUMNS, *pair)
    for pair in match_records(first.discs, second.discs, by_level):
        add_differences(differences, DISC_COLUMNS, *pair)
    add_differences(differences, ANGLE_COLUMNS, first.alignment, second.alignment)


def segment_and_measure(scan: Volume) -> tuple[AnatomyMeasurements, float, float]:
    """Return the measurements, and the seconds for the segmentation and for the measurements."""
    start = time.perf_counter()
    anatomy = spinezoo.segment_anatomy(scan)
    segmented = time.perf_counter()
    return anatomy.measurements(), segmented - start, time.perf_counter() - segmented


def print_agreement(data_directory: Path, split: str) -> None:
    tables: dict[str, Differences] = defaultdict(lambda: defaultdict(list))
    by_patient = defaultdict(list)
    for set_name in ("routine MRI", "CT"):
        for index, reference in enumerate(iter_references(data_directory, set_name, split)):
            if index == 0:
                segment_and_measure(reference.scan)  # Loads the models.
            predicted, segment_seconds, measure_seconds = segment_and_measure(reference.scan)
            print(
                f"{reference.name}: segmentation {segment_seconds:.2f} s, measurements "
                f"{measure_seconds:.2f} s, ratio {measure_seconds / segment_seconds:.2f}",
                flush=True,
            )
            labels = reference.labels * np.isin(reference.labels, list(ANATOMY_STRUCTURES))
            expected = measure_anatomy(reference.scan.with_voxels(labels), reference.scan)
            add_agreement(tables[f"{set_name}, predicted and reference"], predicted, expected)
            by_patient[set_name, reference.patient].append(predicted)
    for scans in by_patient.values():
        if len(scans) == 2:
            add_agreement(tables["T1 and T2, predicted"], *scans, by_level=True)
    print_table(tables)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", choices=("phantoms", "validation", "test"))
    parser.add_argument("--count", type=int, default=4, help="phantoms for each grid")
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    args = parser.parse_args()
    if args.source == "phantoms":
        print_phantom_errors(args.count)
    else:
        print_agreement(args.data, args.source)


if __name__ == "__main__":
    main()

"""Time every metric of `spinezoo.evaluate` against MedPy's ASSD and Hausdorff distance.

python benchmarks/metrics.py [--shape 512 512 300]

Exits with 1 unless spinezoo takes under a tenth of MedPy's time and agrees with it to 1e-6.
"""

import argparse
import sys
import time

import numpy as np
from medpy.metric import binary as medpy

from spinezoo import evaluate

SPACING_MM = (0.7, 0.7, 1.5)
MAX_TIME_RATIO = 0.1


def make_spine_mask(shape: tuple[int, ...], shift: float, scale: float) -> np.ndarray:
    """Return a curved stack of bodies with arches behind them, about as large as a spine."""
    x, y, z = np.meshgrid(
        *(np.linspace(-1, 1, n, dtype=np.float32) for n in shape), indexing="ij", sparse=True
    )
    y = y - 0.15 * np.sin(3 * z) - shift
    bodies = (np.hypot(x, 1.3 * y) < 0.13 * scale) & (np.sin(45 * z + 20 * shift) > -0.7)
    arches = (np.abs(np.hypot(x, y - 0.17) - 0.08) < 0.02 * scale) & (np.sin(45 * z) > 0)
    return bodies | arches


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--shape", type=int, nargs=3, default=(512, 512, 300))
    shape = parser.parse_args().shape
    prediction, reference = make_spine_mask(shape, 0.008, 1.05), make_spine_mask(shape, 0, 1)
    # False positives in opposite corners are far from any surface, and prevent cropping.
    prediction[:12, :12, :6] = prediction[-12:, -12:, -6:] = True

    start = time.perf_counter()
    scores = evaluate(prediction, reference, spacing=SPACING_MM)
    spinezoo_seconds = time.perf_counter() - start
    assd, hausdorff = (metric(prediction, reference, SPACING_MM, 3) for metric in (medpy.assd, medpy.hd))
    medpy_seconds = time.perf_counter() - start - spinezoo_seconds

    difference_mm = max(abs(scores.assd - assd), abs(scores.hausdorff - hausdorff))
    print(f"{'x'.join(map(str, shape))}: Dice {scores.dice:.3f}, ASSD {assd:.3f} mm, HD {hausdorff:.1f} mm")
    print(f"spinezoo, all metrics     {spinezoo_seconds:8.2f} s")
    print(f"MedPy, ASSD and Hausdorff {medpy_seconds:8.2f} s")
    print(f"time ratio {spinezoo_seconds / medpy_seconds:.3f}; largest difference {difference_mm:.1e} mm")
    return int(spinezoo_seconds >= MAX_TIME_RATIO * medpy_seconds or difference_mm > 1e-6)


if __name__ == "__main__":
    sys.exit(main())

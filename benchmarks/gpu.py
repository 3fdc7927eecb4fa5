"""Compare Keras on a GPU with the CPU engine on phantoms: warm seconds, and the Dice of their masks.

    python benchmarks/gpu.py
    KERAS_BACKEND=torch python benchmarks/gpu.py

Exits with 1 if Keras has no GPU, or if a Dice is below 0.995.
"""

import os
import pickle
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
from speed import time_calls

import spinezoo
from spinezoo.evaluation.metrics import compute_dice

MIN_DICE = 0.995


def measure_calls() -> dict[str, tuple[float, np.ndarray]]:
    mri = spinezoo.make_phantom(spacing=(4.4, 0.6, 0.6), field_of_view=(66, 300, 300)).scan
    ct = spinezoo.make_phantom("CT", field_of_view=(240, 300, 240)).scan
    calls = {
        "segment_ivd": partial(spinezoo.segment_ivd, mri),
        "segment_ivd, the paper's tiles": partial(spinezoo.segment_ivd, mri, tile=(16, 256, 128)),
        "segment_spine": partial(spinezoo.segment_spine, ct),
        "spine-ct-patch": partial(spinezoo.segment_spine, ct, "spine-ct-patch"),
    }
    masks = {name: call().mask for name, call in calls.items()}
    return {name: (median(time_calls(call, 3)), masks[name]) for name, call in calls.items()}


def measure_in_subprocess(**variables: str) -> dict[str, tuple[float, np.ndarray]]:
    with tempfile.NamedTemporaryFile() as results:
        subprocess.run([sys.executable, __file__, results.name], env={**os.environ, **variables}, check=True)
        return pickle.load(results)


def write_measurements(path: Path) -> None:
    if os.environ["SPINEZOO_ENGINE"] == "keras":
        from spinezoo.models.backend import is_gpu_selected, keras

        if not is_gpu_selected():
            sys.exit(f"Keras's {keras.backend.backend()} backend has no GPU.")
    path.write_bytes(pickle.dumps(measure_calls()))


def main() -> int:
    gpu_results = measure_in_subprocess(SPINEZOO_ENGINE="keras")
    dice_values = []
    for name, (cpu_seconds, cpu_mask) in measure_in_subprocess(SPINEZOO_ENGINE="openvino").items():
        gpu_seconds, gpu_mask = gpu_results[name]
        dice_values.append(compute_dice(cpu_mask, gpu_mask))
        print(f"{name:32} CPU {cpu_seconds:6.2f} s   GPU {gpu_seconds:6.2f} s   Dice {dice_values[-1]:.4f}")
    return int(not all(dice >= MIN_DICE for dice in dice_values))


if __name__ == "__main__":
    if sys.argv[1:]:
        write_measurements(Path(sys.argv[1]))
    else:
        sys.exit(main())

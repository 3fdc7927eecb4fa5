"""Model directories and a temporary manifest, for tests that do not run a network."""

from contextlib import contextmanager
from unittest import mock

import h5py
import numpy as np

import release
from spinezoo.models.spec import ModelSpec
from spinezoo.weights import manifest
from spinezoo.weights.directory import write_model_directory


def make_kernel(seed=0):
    return np.random.default_rng(seed).normal(size=(3, 3, 8)).astype("float32")


def store_model(directory, seed=0, spec=None, **card_fields):
    def save_weights(path):
        with h5py.File(path, "w") as file:
            file["layers/conv/vars/0"] = make_kernel(seed)

    return write_model_directory(directory, spec or ModelSpec(), save_weights, **card_fields)


@contextmanager
def use_temporary_manifest(directory):
    """Replace the package's manifest with an empty one."""
    with (
        mock.patch.object(manifest, "MANIFEST", directory / "package" / "weights_manifest.json"),
        mock.patch.object(release, "MODELS_PAGE", directory / "models.md"),
    ):
        manifest.write_manifest([])
        yield


def build_random_model(spec):
    """Return a Keras model whose biases, batch statistics and heads all affect its outputs."""
    from spinezoo.models.building import build_model

    model, random = build_model(spec, seed=0), np.random.default_rng(0)
    for variable in model.weights:
        if variable.ndim == 1:
            variable.assign(variable + random.uniform(-0.2, 0.2, variable.shape))
        elif spec.architecture == "dsms_fcn" and ("classifier" in variable.path or "head" in variable.path):
            variable.assign(variable * 20)
    return model

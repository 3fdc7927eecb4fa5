"""Recipes and benchmarks are not run by the tests, so these checks detect a rename that breaks one."""

import ast
import importlib
import importlib.util
import sys
from pathlib import Path
from unittest import mock

import pytest

ROOT = Path(__file__).parents[1]
SCRIPTS = sorted(path for name in ("recipes", "benchmarks") for path in (ROOT / name).glob("*.py"))
# The third-party packages that scripts use and the `test` extra does not install.
MOCKED_PACKAGES = ("dynamic_network_architectures", "matplotlib", "psutil", "torch")


def list_imports(path):
    """Return (module, name or None) for each import in the file, including those inside functions."""
    imports = []
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            imports += [(alias.name, None) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            imports += [(node.module, alias.name) for alias in node.names]
    return imports


def is_project_module(name, script):
    return name.split(".")[0] == "spinezoo" or script.with_name(f"{name}.py").exists()


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_script_imports(script, monkeypatch):
    imports = list_imports(script)
    # A mock in `sys.modules` would mislead the first import of Keras, which probes for PyTorch.
    importlib.import_module("spinezoo.models.backend")
    for module in {module for path in SCRIPTS for module, _ in list_imports(path)}:
        if module.split(".")[0] in MOCKED_PACKAGES and module in dict(imports):
            for name in (module, module.split(".")[0]):
                monkeypatch.setitem(sys.modules, name, mock.MagicMock())
    monkeypatch.syspath_prepend(script.parent)

    with mock.patch.dict("os.environ"):
        spec = importlib.util.spec_from_file_location(f"script_{script.stem}", script)
        monkeypatch.setitem(sys.modules, spec.name, importlib.util.module_from_spec(spec))
        spec.loader.exec_module(sys.modules[spec.name])
        for module, name in imports:
            if name and is_project_module(module, script):
                assert hasattr(__import__(module, fromlist=[name]), name), f"{module} has no {name}"

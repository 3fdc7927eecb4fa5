import ast
import configparser
import sys
from importlib.metadata import packages_distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import spinezoo
from spinezoo.weights.licences import find_licence

ROOT = Path(__file__).parents[1]
CONFIG = configparser.ConfigParser()
CONFIG.read(ROOT / "setup.cfg", encoding="utf-8")


def test_licence_expression_covers_code_and_released_weights():
    weight_licences = {find_licence(model.licence).spdx_id for model in spinezoo.list_weights()}
    assert set(CONFIG["metadata"]["license_expression"].split(" AND ")) == {"Apache-2.0", *weight_licences}


def test_citation_has_package_version():
    assert f"\nversion: {spinezoo.__version__}\n" in (ROOT / "CITATION.cff").read_text("utf-8")


def test_every_data_file_is_package_data():
    packaged_paths = {
        path
        for package, patterns in CONFIG["options.package_data"].items()
        for pattern in patterns.split(",")
        for path in ROOT.joinpath(*package.split(".")).glob(pattern.strip())
    }
    data_paths = {
        p for p in (ROOT / "spinezoo").rglob("[!.]*") if p.is_file() and p.suffix not in (".py", ".pyc")
    }
    assert data_paths - packaged_paths == set()


def test_every_imported_package_is_declared():
    lines = "\n".join([CONFIG["options"]["install_requires"], *CONFIG["options.extras_require"].values()])
    declared = {canonicalize_name(Requirement(line).name) for line in lines.splitlines() if line}
    declared.add("pydantic-core")  # Versioned with pydantic.
    nodes = [
        node for path in (ROOT / "spinezoo").rglob("*.py") for node in ast.walk(ast.parse(path.read_bytes()))
    ]
    modules = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    modules |= {node.module for node in nodes if isinstance(node, ast.ImportFrom) and not node.level}
    distributions = packages_distributions()
    for package in {module.split(".")[0] for module in modules} - {"spinezoo", *sys.stdlib_module_names}:
        assert declared & set(map(canonicalize_name, distributions.get(package, [package]))), package

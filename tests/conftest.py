import shutil
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    directory = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("the real scans are not in ../shared/data")
    return directory


@pytest.fixture(scope="session")
def v1_directory():
    """The format-version-1 fixtures, which include the `ivd-mri` and `spine-ct` of c70c998."""
    return Path(__file__).parent / "fixtures" / "format_v1"


@pytest.fixture(scope="session")
def v1_models(v1_directory, tmp_path_factory):
    directory = tmp_path_factory.mktemp("v1_models")
    shutil.unpack_archive(v1_directory / "models.zip", directory)
    return directory


@pytest.fixture
def v1_cohorts(v1_directory, tmp_path):
    shutil.unpack_archive(v1_directory / "cohorts.zip", tmp_path)
    return tmp_path

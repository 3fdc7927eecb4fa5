import pytest

from cohort_fakes import FakeCohort
from spinezoo.cohort import job


@pytest.fixture
def fake(tmp_path, monkeypatch):
    cohort = FakeCohort(tmp_path)
    monkeypatch.setattr(job, "segment", cohort.segment_scan)
    return cohort

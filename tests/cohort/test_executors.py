"""A cohort on a Dask cluster."""

import socket
import sys

import pytest

from cohort_fakes import save_numbered_scan
from spinezoo import InputError, SpinezooError, segment_cohort
from spinezoo.cohort import executors

dask = pytest.importorskip("dask")
distributed = pytest.importorskip("distributed")


def start_cluster(directory, **options):
    return distributed.LocalCluster(
        threads_per_worker=1, host="127.0.0.1", dashboard_address=None, local_directory=directory, **options
    )


def test_run_survives_killed_workers(fake, tmp_path, monkeypatch):
    fake.add_scans(*(f"{number}.nii" for number in range(8)))
    # Each worker runs this before it connects, including those that replace a killed one.
    preload = f"import cohort_fakes\ncohort_fakes.install_threshold(3, 99, {str(tmp_path / 'killed')!r})"
    with (
        # By default, LocalCluster abandons a worker that takes over 15 s to restart.
        dask.config.set({"distributed.deploy.lost-worker-timeout": "10m"}),
        start_cluster(tmp_path, n_workers=2, preload=[preload]) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        # The workers started in another working directory.
        monkeypatch.chdir(tmp_path)
        cohort = segment_cohort("ivd", "in", "out", weights="model", scheduler=cluster.scheduler_address)
        assert (tmp_path / "killed").exists()
        assert [(scan.error, scan.doubt) for scan in cohort.scans] == [(None, n / 100) for n in range(8)]
        assert len(fake.read_rows("measurements.csv")) == 16

        cluster.scheduler.allowed_failures = 0  # Each retry would cost a worker restart.
        save_numbered_scan(fake.input / "fatal.nii", 99)
        cohort = fake.run_cohort(scheduler=client)
        assert [scan.reused for scan in cohort.scans] == [True] * 8 + [False]
        assert "Every worker that took this scan died" in cohort.failed[0].error
        assert client.status == "running"


def test_workers_paused_at_memory_limit_stop_run(fake, tmp_path, monkeypatch):
    fake.add_scans(*(f"{number}.nii" for number in range(40)))
    monkeypatch.setattr(executors, "_STALL_CHECK_SECONDS", 0.3)
    with (
        start_cluster(tmp_path, n_workers=1, processes=False, protocol="tcp", memory_limit="10MB") as cluster,
        pytest.raises(SpinezooError, match="--memory-limit 4GB"),
    ):
        fake.run_cohort(scheduler=cluster)


def test_unreachable_scheduler_is_named(fake):
    fake.add_scans("a.nii")
    with socket.socket() as reserved, dask.config.set({"distributed.comm.timeouts.connect": "200ms"}):
        reserved.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{reserved.getsockname()[1]}"
        with pytest.raises(InputError, match=f"No Dask scheduler answered at {address}"):
            fake.run_cohort(scheduler=address)


def test_missing_dask_names_extra(fake, monkeypatch):
    fake.add_scans("a.nii")
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(SpinezooError, match=r"spinezoo\[dask\]"):
        fake.run_cohort(scheduler="unused")

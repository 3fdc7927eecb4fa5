"""Running jobs, in this process or on a Dask cluster."""

import queue
from collections.abc import Generator, Sequence
from concurrent import futures
from contextlib import ExitStack
from typing import TYPE_CHECKING

from spinezoo.cohort.job import Job
from spinezoo.cohort.records import ScanRecord
from spinezoo.core.errors import InputError, SpinezooError

if TYPE_CHECKING:
    import distributed
    from distributed.deploy import Cluster

type Scheduler = str | distributed.Client | Cluster

# One scan is read while another is in the network and a third is measured and written.
_THREAD_COUNT = 3
# The workers' state is checked after this long without a finished scan.
_STALL_CHECK_SECONDS = 20.0


def run_jobs_locally(jobs: Sequence[Job]) -> Generator[ScanRecord]:
    """Yield records in order of completion."""
    pool = futures.ThreadPoolExecutor(_THREAD_COUNT, thread_name_prefix="spinezoo-cohort")
    try:
        for future in futures.as_completed([pool.submit(job.run) for job in jobs]):
            yield future.result()
    finally:
        pool.shutdown(cancel_futures=True)


def run_jobs_on_cluster(jobs: Sequence[Job], scheduler: Scheduler) -> Generator[ScanRecord]:
    """Yield records in order of completion. Dask reschedules the jobs of a worker that dies."""
    try:
        import distributed
    except ImportError as error:
        raise SpinezooError("scheduler requires Dask. Install it: pip install 'spinezoo[dask]'") from error

    with ExitStack() as stack:
        if isinstance(scheduler, distributed.Client):
            client = scheduler
        else:
            try:
                client = stack.enter_context(distributed.Client(scheduler, set_as_default=False))
            except (OSError, ValueError) as error:
                raise InputError(
                    f"No Dask scheduler answered at {scheduler} ({error}). Give the address that "
                    "`dask scheduler` printed, such as tcp://HOST:8786."
                ) from error
        killed_jobs = yield from _submit_jobs(client, jobs)
        # Dask counts a worker's death against every job that it held, so each is retried in isolation.
        for job in killed_jobs:
            if (yield from _submit_jobs(client, [job])):
                cause = "Every worker that took this scan died. Give the workers more memory, and run again."
                yield job.build_empty_record(error=cause)


def _submit_jobs(client: distributed.Client, jobs: Sequence[Job]) -> Generator[ScanRecord, None, list[Job]]:
    """Yield records in order of completion, and return the jobs that failed with `KilledWorker`."""
    import distributed

    pending = {client.submit(job.run, pure=False): job for job in jobs}
    finished: queue.SimpleQueue[distributed.Future] = queue.SimpleQueue()
    for future in pending:
        future.add_done_callback(finished.put)
    killed_jobs = []
    try:
        while pending:
            future = _wait_for_future(client, finished)
            try:
                yield future.result()
            except distributed.KilledWorker:
                killed_jobs.append(pending[future])
            del pending[future]
            future.release()  # Otherwise Dask reruns the job if the worker that holds its record dies.
    except futures.CancelledError as error:
        raise SpinezooError(
            f"The cluster cancelled the run ({error}). Run again to resume from the finished scans."
        ) from error
    finally:
        for future in pending:
            future.release()
    return killed_jobs


def _wait_for_future(
    client: distributed.Client, finished: queue.SimpleQueue[distributed.Future]
) -> distributed.Future:
    """Return the next finished future, or raise if every worker stays paused at its memory limit.

    Dask pauses such a worker until it spills data to disk, which cannot release a model's memory.
    """
    was_stalled = False
    while True:
        try:
            return finished.get(timeout=_STALL_CHECK_SECONDS)
        except queue.Empty:
            workers = client.scheduler_info(n_workers=-1).get("workers", {}).values()
        is_stalled = bool(workers) and all(
            worker["status"] == "paused" and not worker["metrics"]["task_counts"].get("executing")
            for worker in workers
        )
        if is_stalled and was_stalled:
            limit_gb = max(worker["memory_limit"] for worker in workers) / 1e9
            raise SpinezooError(
                f"Every Dask worker is paused at its memory limit of {limit_gb:.1f} GB. Start the workers "
                "with --memory-limit 4GB, and run again to resume."
            )
        was_stalled = is_stalled

"""The process group of a DDP training: torchrun's processes, or this process and the workers that it starts.

Lightning's launcher would rerun the caller's entire program in each worker, even a sweep, a notebook or a script
that reads its log from a pipe. These workers run only the training.
"""

import logging
import os
import pickle
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import distributed

from linkpred.runtime.errors import InputError
from linkpred.runtime.threads import get_thread_count, limit_threads
from pigi.device import select_torch_device
from pigi.training.run import Rank, Run

logger = logging.getLogger(__name__)

CPU_PROCESS_COUNT = 2


@contextmanager
def enter_process_group(run: Run, entry_point: Callable[[Run], Any], *, prefer_gpu: bool) -> Iterator[Run]:
    """Run this block on every rank, with ``device`` and ``rank`` resolved. All ranks but 0 exit after it.

    Args:
        entry_point: What a worker process calls with its ``run`` to reach this block.
        prefer_gpu: Whether ``device=auto`` selects a GPU for a single process.
    """
    requested_devices = run.settings.trainer.devices
    if requested_devices == 0:
        raise InputError("trainer.devices must be a number of processes, or -1 for one per GPU, got 0.")
    if requested_devices != 1 and distributed.is_torchelastic_launched() and run.rank.world_size == 1:
        rank, size, local_size = (int(os.environ[name]) for name in ("RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"))
        os.environ["CUDA_VISIBLE_DEVICES"] = _get_gpu_id(int(os.environ["LOCAL_RANK"]))
        run = replace(run, rank=Rank(rank, size, local_size, "env://"), loggers=() if rank else run.loggers)
    run = replace(run, device=select_torch_device(run.device, prefer_gpu=prefer_gpu or requested_devices != 1))
    with ExitStack() as stack:
        if not run.rank.rendezvous_url and (world_size := _count_processes(requested_devices, run.device)) > 1:
            run = stack.enter_context(_start_workers(run, entry_point, world_size))
        if run.rank.world_size > 1:
            stack.enter_context(_initialize_process_group(run))
        yield run
    if run.rank.global_rank:
        raise SystemExit(0)


def run_worker() -> None:
    """The main function of a worker process."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # rank 0 receives it too, and kills the workers
    logging.disable(logging.WARNING)
    entry_point, run, thread_count = pickle.load(sys.stdin.buffer)
    print("ready", flush=True)
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # a callback's output would fill the unread pipe
    with limit_threads(thread_count):
        entry_point(run)


def _count_processes(requested_devices: int, device: str) -> int:
    if device == "cpu":
        return CPU_PROCESS_COUNT if requested_devices == -1 else requested_devices
    gpu_count = torch.cuda.device_count()
    if requested_devices > gpu_count:  # as in the refit of a model from a larger machine
        logger.warning("trainer.devices is %d, but only %d GPUs are available.", requested_devices, gpu_count)
    return gpu_count if requested_devices == -1 else min(requested_devices, gpu_count)


def _get_gpu_id(local_rank: int) -> str:
    """Each process sees one GPU, so that ``cuda`` is the same device on all of its threads."""
    visible_ids = os.environ.get("CUDA_VISIBLE_DEVICES")
    return str(local_rank) if visible_ids is None else "".join(visible_ids.split(",")[local_rank : local_rank + 1])


def _require_importable(name: str, value: Any) -> None:
    with suppress(pickle.PicklingError, AttributeError, TypeError):
        if b"__main__" not in pickle.dumps(value):
            return
    raise InputError(
        f"With trainer.devices other than 1, {name} must be picklable and defined in an importable module, "
        f"got {value!r}."
    )


@contextmanager
def _start_workers(run: Run, entry_point: Callable[[Run], Any], world_size: int) -> Iterator[Run]:
    _require_importable("encoder", run.encoder)
    _require_importable("callbacks", run.callbacks)
    os.environ.setdefault("GLOO_SOCKET_IFNAME", socket.if_indextoname(1))  # loopback: no port opens to the network
    command = [sys.executable, "-P", "-c", f"from {__name__} import run_worker; run_worker()"]
    with ExitStack() as stack:
        rendezvous_url = Path(stack.enter_context(tempfile.TemporaryDirectory()), "rendezvous").as_uri()
        workers: dict[int, Any] = {}
        for rank in range(1, world_size):
            variables = {"CUDA_VISIBLE_DEVICES": _get_gpu_id(rank), "PYTHONPATH": os.pathsep.join(sys.path)}
            worker = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=os.environ | variables
            )
            workers[rank] = stack.enter_context(worker)
            stack.callback(worker.kill)
        try:
            for rank in workers:
                worker_run = replace(run, rank=Rank(rank, world_size, world_size, rendezvous_url), loggers=())
                with workers[rank].stdin as pipe:
                    pickle.dump((entry_point, worker_run, get_thread_count()), pipe, pickle.HIGHEST_PROTOCOL)
            # Without this handshake, a worker that fails to start costs the rendezvous timeout of 30 minutes.
            if not all(worker.stdout.readline() for worker in workers.values()):
                raise BrokenPipeError
            yield replace(run, rank=Rank(0, world_size, world_size, rendezvous_url))
        except RuntimeError, BrokenPipeError:
            for rank in workers:
                with suppress(subprocess.TimeoutExpired):
                    if status := workers[rank].wait(1 / len(workers)):
                        raise ChildProcessError(f"Training stopped: rank {rank} exited with status {status}.") from None
            raise


@contextmanager
def _initialize_process_group(run: Run) -> Iterator[None]:
    """This precedes the snapshots, so that a rank that runs out of memory there is detected immediately."""
    rank, backend = run.rank, "nccl" if run.device == "cuda" else "gloo"
    distributed.init_process_group(backend, rank.rendezvous_url, rank=rank.global_rank, world_size=rank.world_size)
    logger.info("Training in %d processes.", rank.world_size)
    with limit_threads(max(get_thread_count() // rank.local_world_size, 1)):
        try:
            yield
            distributed.barrier()
        finally:
            distributed.destroy_process_group()

"""Runs measurements in a child process, because a CUDA fault makes every later call of its process fail."""

import logging
import multiprocessing
import time
from collections.abc import Callable, Iterator
from itertools import islice
from multiprocessing.connection import Connection
from typing import NamedTuple

logger = logging.getLogger(__name__)


class Timing(NamedTuple):
    stage: str
    implementation: str  # a device, or a baseline library
    seconds: float
    digest: str = ""  # of a result that must be identical on both devices
    note: str = ""


type Measure = Callable[[str, str], list[Timing]]
type Suite = Callable[[], Iterator[tuple[str, str, Measure]]]  # yields (stage, implementation, measure)


def run_suite(suite: Suite, timeout_seconds: float) -> tuple[list[Timing], list[str]]:
    """Return the timings of ``suite`` and the names of its failed measurements, after which a new process continues."""
    timings, failures, started_count = list[Timing](), list[str](), 0
    deadline, process_context = time.monotonic() + timeout_seconds, multiprocessing.get_context("spawn")
    while True:
        receiver, sender = process_context.Pipe(duplex=False)
        process = process_context.Process(target=_send_timings, args=(suite, started_count, sender))
        process.start()
        sender.close()
        running_name = ""
        try:
            while receiver.poll(max(deadline - time.monotonic(), 0)):
                match receiver.recv():
                    case None:
                        process.join(timeout=10)
                        return timings, failures
                    case str(name):
                        running_name, started_count = name, started_count + 1
                    case new_timings:
                        logger.info("%s: %.4f s", running_name, new_timings[-1].seconds)
                        timings += new_timings
                        running_name = ""
            return timings, [*failures, f"{running_name or 'setup'} (timeout_seconds={timeout_seconds})"]
        except EOFError:  # the process has crashed, or has printed its traceback
            if not running_name:
                return timings, [*failures, f"the setup of {getattr(suite, 'func', suite).__name__}"]
            failures.append(running_name)
        finally:
            process.kill()
            process.join()
            receiver.close()


def _send_timings(suite: Suite, skipped_count: int, sender: Connection) -> None:
    for stage, implementation, measure in islice(suite(), skipped_count, None):
        sender.send(f"{stage}, {implementation}")
        sender.send(measure(stage, implementation))
    sender.send(None)

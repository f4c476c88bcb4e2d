"""Imported by Ray's workers, to kill them at a fixed call."""

import os
import signal
import time


def compute_or_kill(compute_rows, counter_directory, killed_node, ids):
    """A node's second call kills its worker, and also the node if it is ``killed_node``."""
    import ray

    node = ray.get_runtime_context().get_node_id()
    counter_path = counter_directory / node
    with counter_path.open("a") as counter:
        counter.write(".")
    call_count = len(counter_path.read_text())
    if call_count == 2:
        if node == killed_node:
            os.kill(os.getppid(), signal.SIGKILL)
        os.kill(os.getpid(), signal.SIGKILL)
    for _ in range(600 if call_count == 3 else 0):  # the faster node must leave blocks for the other
        if sum(len(path.read_text()) >= 2 for path in counter_directory.iterdir()) < 2:
            time.sleep(0.1)
    return compute_rows(ids)

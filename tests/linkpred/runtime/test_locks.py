import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from linkpred.runtime.locks import ReadWriteLock
from tests.interrupts import run_with_interrupt


@pytest.fixture
def short_switch_interval():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(interval)


def run_as_reader(lock, function=int):
    with lock.reading():
        return function()


def run_as_writer(lock, function=int):
    with lock.writing():
        return function()


def run_as_fast_reader(lock, function=int):
    return lock.try_read(function)


def start_writer(lock):
    thread = threading.Thread(target=run_as_writer, args=[lock], daemon=True)
    thread.start()
    return thread


def test_writer_is_exclusive_and_does_not_starve(short_switch_interval):
    lock, holders, is_finished = ReadWriteLock(), set(), threading.Event()

    def list_other_holders(name):
        holders.add(name)
        time.sleep(0)
        other_holders = holders - {name}
        holders.remove(name)
        return other_holders

    def read_repeatedly(run, number):
        while not is_finished.is_set():
            assert not {"first", "second"} & (run(lock, lambda: list_other_holders(number)) or set())
            time.sleep(0)

    def write_repeatedly(name):
        for _ in range(200):  # one frame acquires the lock repeatedly
            with lock.writing():
                assert not list_other_holders(name)

    with ThreadPoolExecutor(5) as executor:
        runners = run_as_reader, run_as_reader, run_as_fast_reader
        readers = [executor.submit(read_repeatedly, run, number) for number, run in enumerate(runners)]
        try:
            list(executor.map(write_repeatedly, ["first", "second"]))
        finally:
            is_finished.set()
        for reader in readers:
            reader.result()


def test_readers_hold_lock_concurrently():
    lock, barrier = ReadWriteLock(), threading.Barrier(2, timeout=30)
    with ThreadPoolExecutor(2) as executor:
        assert sorted(executor.map(lambda run: run(lock, barrier.wait), [run_as_reader, run_as_fast_reader])) == [0, 1]


def test_suspended_generator_keeps_lock():
    lock = ReadWriteLock()

    @contextmanager
    def hold_lock():
        with lock.reading():
            yield

    with hold_lock():
        writer = start_writer(lock)
        writer.join(0.05)
        assert writer.is_alive()
    writer.join(30)
    assert not writer.is_alive()


@pytest.mark.parametrize("run", [run_as_reader, run_as_writer, run_as_fast_reader])
def test_interrupt_at_any_line_releases_lock(run):
    for line_number in range(1, run_with_interrupt(lambda: run(ReadWriteLock())) + 1):
        lock = ReadWriteLock()
        run_with_interrupt(lambda lock=lock: run(lock), line_number)
        writer = start_writer(lock)
        writer.join(30)
        assert not writer.is_alive()
        assert run_as_reader(lock) == run_as_fast_reader(lock) == 0

import multiprocessing
import os
import random
import resource
import shutil
import signal
import threading
import time

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pigi import InputError, Recommender
from pigi.cli import main as cli
from pigi.store import directory as store
from tests.pigi.helpers import FORMAT_1_FIXTURES, SMALL_SETTINGS, create_log

KILL_COUNT = int(os.environ.get("PIGI_TEST_KILLS", 30))
# A forked process imports nothing, so a kill hits the command's own work.
Process = multiprocessing.get_context("fork").Process
pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


@pytest.fixture(scope="module")
def original_file(tmp_path_factory):
    directory = tmp_path_factory.mktemp("model")
    Recommender.load(FORMAT_1_FIXTURES / "text_ids").save(directory)
    change_and_query(Recommender.load(directory))  # compiles the kernels before any fork
    return directory / store.MODEL_FILE


@pytest.fixture
def directory(original_file, tmp_path):
    return shutil.copytree(original_file.parent, tmp_path / "model")


def change_and_query(recommender):
    recommender.recommend(recommender.users[:3])
    recommender.add([("new user", recommender.users[0]), (recommender.users[1], recommender.users[2])])
    recommender.remove(recommender.users[3])
    return recommender.recommend(recommender.users[-3:])


def start_add_process(directory, *users):
    def add_users():
        for user in users:
            path = directory.parent / f"{user}.csv"
            path.write_text(f"source,target\n{user},user 1\n")
            cli.app(["add", str(directory), str(path)], standalone_mode=False)

    process = Process(target=add_users)
    process.start()
    return process


def read_all_files(directory):
    return b"".join(path.read_bytes() for path in directory.rglob("*") if path.is_file())


def test_loaded_model_evolves_like_saved_one(directory):
    recommender = Recommender.load(directory)
    recommender.add([('é\n"', "user 3")])
    recommender.save(directory)
    pd.testing.assert_frame_equal(change_and_query(Recommender.load(directory)), change_and_query(recommender))


def test_save_over_concurrent_change_raises(directory):
    first, second = Recommender.load(directory), Recommender.load(directory)
    first.add([("early", "user 3")])
    first.save(directory)
    first.save(directory)
    second.add([("late", "user 3")])
    with pytest.raises(InputError, match="has changed since"):
        second.save(directory)
    assert "early" in Recommender.load(directory).users


def test_save_over_unloaded_model_requires_overwrite(directory):
    recommender, contents = Recommender.load(FORMAT_1_FIXTURES / "integer_ids"), read_all_files(directory)
    with pytest.raises(InputError, match="overwrite=True"):
        recommender.save(directory)
    with pytest.raises(InputError, match="overwrite"):
        recommender.save(directory, overwrite="no")
    assert read_all_files(directory) == contents
    recommender.save(directory, overwrite=True)
    recommender.save(directory)
    assert Recommender.load(directory).users.tolist() == recommender.users.tolist()


def test_random_kills_lose_no_confirmed_change(original_file, directory):
    start = time.perf_counter()
    start_add_process(directory, "first").join()
    duration, rng = time.perf_counter() - start, random.Random(0)
    stored_users, kill_count = set(Recommender.load(directory).users), 0
    for attempt in range(5000):
        process = start_add_process(directory, user := f"new{attempt}")
        process.join(rng.uniform(0, 1.2 * duration))
        process.kill()
        process.join()
        users = set(Recommender.load(directory).users)
        assert process.exitcode in (0, -signal.SIGKILL)
        assert users == stored_users | {user} or (users == stored_users and process.exitcode)
        stored_users, kill_count = users, kill_count + bool(process.exitcode)
        if kill_count >= KILL_COUNT and len(users) > len(Recommender.load(original_file.parent).users) + 1:
            return
        duration *= 1.05 if kill_count >= KILL_COUNT else 1  # until one add completes
    pytest.fail(f"{kill_count} kills, or no completed add")


def test_concurrent_writers_all_apply_and_reader_sees_complete_models(directory):
    groups = [[f"{writer}{number}" for number in range(6)] for writer in "abc"]
    writers, user_counts = [start_add_process(directory, *users) for users in groups], []
    while any(writer.is_alive() for writer in writers):
        user_counts.append(len(Recommender.load(directory).users))
    assert user_counts == sorted(user_counts)
    assert {user for users in groups for user in users} <= set(Recommender.load(directory).users)


def test_waiting_save_does_not_block_holder_of_store_lock(directory, monkeypatch):
    recommender, is_waiting = Recommender.load(directory), threading.Event()
    monkeypatch.setattr(store.logger, "info", lambda *_: is_waiting.set())
    saver = threading.Thread(target=recommender.save, args=[directory], daemon=True)
    adder = threading.Thread(target=recommender.add, args=[[("new user", "user 1")]], daemon=True)
    with store.lock(directory):
        saver.start()
        assert is_waiting.wait(60)
        adder.start()
        adder.join(60)
        assert not adder.is_alive()
        recommender.save(directory)
    saver.join(60)
    assert not saver.is_alive() and "new user" in Recommender.load(directory).users


def test_save_deletes_only_checkpoints_of_ended_trainings(directory):
    recommender, checkpoints = Recommender.load(directory), directory / store.CHECKPOINT_DIRECTORY

    def die_while_training():
        with store.reserve_checkpoints(checkpoints, create_log([(0, 1, 0, 1)]), SMALL_SETTINGS) as run_directory:
            (run_directory / "killed.ckpt").touch()
            os._exit(9)

    (process := Process(target=die_while_training)).start()
    process.join()
    with store.reserve_checkpoints(checkpoints, create_log([(0, 2, 0, 1)]), SMALL_SETTINGS) as run_directory:
        (run_directory / "running.ckpt").touch()
        assert len(list(directory.rglob("*.ckpt"))) == 2
        recommender.save(directory)
        assert [path.name for path in directory.rglob("*.ckpt")] == ["running.ckpt"]
    recommender.save(directory)
    assert not checkpoints.exists()


def test_full_disk_keeps_old_model(directory):
    contents, recommender = read_all_files(directory), Recommender.load(directory)
    recommender.remove("user 1")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(contents) // 2, limits[1]))
    try:
        with pytest.raises(OSError, match="Could not write the pigi model"):
            recommender.save(directory)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert read_all_files(directory) == contents


def test_failed_add_command_changes_no_file(directory, tmp_path):
    contents = read_all_files(directory)
    (tmp_path / "invalid.csv").write_text("source,target,weight\nann,user 1,1\nbob,user 2,1e15\n")
    with pytest.raises(InputError, match="weight"):
        cli.app(["add", str(directory), str(tmp_path / "invalid.csv")], standalone_mode=False)
    assert read_all_files(directory) == contents


def test_remove_deletes_user_from_temporary_files_of_killed_saves(directory):
    recommender = Recommender.load(directory)
    traces = recommender.users[-1].encode(), recommender.embeddings[-1].tobytes()

    def die_while_writing():  # the signal arrives within the library's write
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(read_all_files(directory)) - 1,) * 2)
        recommender.save(directory)

    def die_before_rename():
        os.fsync = lambda _: os._exit(9)
        recommender.save(directory)

    for target in (die_while_writing, die_before_rename):
        (process := Process(target=target)).start()
        process.join()
        assert len(list(directory.glob(".draft*/*"))) >= 1
    assert all(read_all_files(directory).count(trace) >= 2 for trace in traces)
    cli.remove_users(directory, [recommender.users[-1]])
    assert not any(trace in read_all_files(directory) for trace in traces)
    assert not list(directory.glob(".draft*"))


def test_permissions_follow_umask_then_existing_file(directory, tmp_path):
    recommender, path = Recommender.load(directory), tmp_path / "new" / store.MODEL_FILE
    (tmp_path / "reference").touch()
    recommender.save(path.parent)
    assert path.stat().st_mode == (tmp_path / "reference").stat().st_mode
    path.chmod(0o640)
    recommender.save(path.parent)
    assert path.stat().st_mode & 0o777 == 0o640


def test_tilde_expands_to_home_directory(directory, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(directory)
    Recommender.load("~/model").save("~/copy")
    assert store.has_model(tmp_path / "copy")


def test_missing_or_newer_model_raises(directory):
    with pytest.raises(InputError, match="There is no model"):
        Recommender.load(directory / "missing")
    path = directory / store.MODEL_FILE
    path.write_bytes(path.read_bytes().replace(b'"format":"2"', b'"format":"9"'))
    with pytest.raises(InputError, match=r"format 9.*Upgrade"):
        Recommender.load(directory)


@settings(max_examples=100)
@given(st.floats(0, 1, exclude_max=True), st.booleans(), st.integers(0, 255))
def test_damaged_bytes_raise(original_file, tmp_path_factory, fraction, is_in_header, flipped_bits):
    data, directory = bytearray(original_file.read_bytes()), tmp_path_factory.getbasetemp()
    position = int(fraction * (int.from_bytes(data[:8], "little") - 8 if is_in_header else len(data)))
    data[position] ^= flipped_bits
    (directory / store.MODEL_FILE).write_bytes(data if flipped_bits else data[:position])
    with pytest.raises(InputError, match=r"damaged|Upgrade"):
        Recommender.load(directory)

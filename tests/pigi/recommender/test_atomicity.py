"""Interrupted changes, against a reference model of plain sets."""

import copy
import tempfile
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import partial
from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from pigi import GraphIndex, Recommender
from pigi.store.schema import serialize_model
from tests.interrupts import run_with_interrupt
from tests.pigi.helpers import SMALL_SETTINGS, group_candidates

COLUMNS = ["source", "target", "time", "type"]
INITIAL_ROWS = [(time % 12, (time + 1) % 12, time, "message") for time in range(48)]


@dataclass
class ReferenceModel:
    users: set = field(default_factory=set)
    interactions: Counter = field(default_factory=Counter)  # by (source, target, time)
    blocks: set = field(default_factory=set)
    cutoffs: dict = field(default_factory=dict)  # by removed user or unblocked pair
    latest_time: int = 0

    def add(self, rows):
        new_interactions = Counter()
        for source, target, time, kind in rows:
            self.latest_time, pair = max(self.latest_time, time), frozenset((source, target))
            if all(time > self.cutoffs.get(user, -1) for user in pair):
                self.users |= pair
                if kind == "message":
                    new_interactions[source, target, time] += 1
                elif time > self.cutoffs.get(pair, -1):
                    self.blocks.add(pair)
        self.interactions |= new_interactions

    def remove(self, users):
        self.users -= set(users)
        self.interactions = Counter({key: n for key, n in self.interactions.items() if not set(key[:2]) & set(users)})
        self.blocks = {pair for pair in self.blocks if pair.isdisjoint(users)}
        self.cutoffs |= dict.fromkeys(users, self.latest_time)

    def block(self, pairs):
        self.blocks |= set(map(frozenset, pairs))

    def unblock(self, pairs):
        self.cutoffs |= dict.fromkeys(self.blocks & set(map(frozenset, pairs)), self.latest_time)
        self.blocks -= set(map(frozenset, pairs))

    def get_state(self):
        contacts = {frozenset(key[:2]) for key in self.interactions}
        pairs = {(a, b) for a in self.users for b in self.users if a != b and frozenset((a, b)) not in self.blocks}
        recommended_pairs = {pair for pair in pairs if frozenset(pair) not in contacts}
        return self.users, pairs, recommended_pairs, self.interactions, self.blocks, self.latest_time


def get_state(recommender):
    """Return the counterpart of ``ReferenceModel.get_state``, without changing ``recommender``."""
    ids, engine, _, profile, blocks, _ = recommender._model
    log, interactions = engine.history.get_full_log(), Counter()
    for source, target, time, count, direction, _ in zip(*vars(log).values(), strict=True):
        if source not in ids.deleted_rows and target not in ids.deleted_rows:
            interactions[*ids.values[[source, target][::direction]].tolist(), time] += count
    similar_pairs, recommended_pairs = (
        {(user, candidate) for user, candidates in group_candidates(table).items() for candidate in candidates}
        for table in (recommender.similar(recommender.users, 99), recommender.recommend(recommender.users, 99))
    )
    users, block_pairs = set(recommender.users.tolist()), {frozenset(map(int, pair)) for pair in blocks.get_pairs()}
    return users, similar_pairs, recommended_pairs, interactions, block_pairs, profile.latest_time


user_ids = st.integers(0, 15)
pairs = st.lists(user_ids, min_size=2, max_size=2, unique=True).map(tuple)
event_types = st.sampled_from(["message", "message", "block"])
events = st.builds(lambda pair, time, kind: (*pair, time, kind), pairs, st.integers(40, 60), event_types)
# The fraction of an operation's lines after which it is interrupted; None for no interrupt.
interrupt_points = st.none() | st.integers(0, 999).map(lambda number: (number * 0.618 + 0.7) % 1)


class RecommenderMachine(RuleBasedStateMachine):
    line_counts: ClassVar = Counter(refit=2000)  # of the latest complete run of each operation

    def __init__(self, initial_recommender, parent_directory, outcomes):
        super().__init__()
        self.directory, self.outcomes = tempfile.mkdtemp(dir=parent_directory), outcomes
        self.recommender, self.reference = copy.copy(initial_recommender), ReferenceModel()
        self.recommender.save(self.directory)
        self.reference.add(INITIAL_ROWS)
        self.saved_reference = copy.deepcopy(self.reference)

    def run_operation(self, name, interrupt_point, *arguments):
        """Return whether the operation was interrupted."""
        line_number = 0 if interrupt_point is None else int(interrupt_point * self.line_counts[name]) + 1
        line_count = run_with_interrupt(partial(getattr(self.recommender, name), *arguments), line_number)
        if line_count != line_number and name != "refit":
            self.line_counts[name] = line_count
        return line_count == line_number

    def apply_change(self, name, argument, interrupt_point):
        changed_reference = copy.deepcopy(self.reference)
        getattr(changed_reference, name)(argument)
        argument = pd.DataFrame(argument, columns=COLUMNS) if name == "add" else argument
        is_interrupted = self.run_operation(name, interrupt_point, argument)
        is_applied = not is_interrupted or get_state(self.recommender) != self.reference.get_state()
        self.outcomes[name, is_applied] += 1
        if is_applied:
            self.reference = changed_reference

    @rule(rows=st.lists(events, min_size=1, max_size=8), interrupt_point=interrupt_points)
    def add_rows(self, rows, interrupt_point):
        self.apply_change("add", rows, interrupt_point)

    # The rules have no preconditions: line counts vary between runs, and so the draws must not depend on the state.
    @rule(index=user_ids, extra_users=st.lists(user_ids, max_size=1), interrupt_point=interrupt_points)
    def remove_users(self, index, extra_users, interrupt_point):
        if len(users := sorted(self.reference.users)) > 6:
            self.apply_change("remove", [users[index % len(users)], *extra_users], interrupt_point)

    @rule(new_pairs=st.lists(pairs, min_size=1, max_size=3), interrupt_point=interrupt_points)
    def block_pairs(self, new_pairs, interrupt_point):
        self.apply_change("block", new_pairs, interrupt_point)

    @rule(index=user_ids, interrupt_point=interrupt_points)
    def unblock_pair(self, index, interrupt_point):
        if blocks := sorted(map(sorted, self.reference.blocks)):
            self.apply_change("unblock", [tuple(blocks[index % len(blocks)][::-1])], interrupt_point)

    @rule(interrupt_point=interrupt_points)
    def refit_model(self, interrupt_point):
        if self.reference.interactions:
            self.run_operation("refit", interrupt_point, "cpu")

    @rule(interrupt_point=interrupt_points)
    def save_model(self, interrupt_point):
        is_interrupted = self.run_operation("save", interrupt_point, self.directory)
        stored_state = get_state(Recommender.load(self.directory))
        if not is_interrupted or stored_state != self.saved_reference.get_state():
            self.saved_reference = copy.deepcopy(self.reference)
        elif stored_state == self.reference.get_state():  # the states may differ in their tombstones only
            self.save_model(None)
        assert stored_state == self.saved_reference.get_state()

    @rule()
    def load_model(self):
        self.recommender, self.reference = Recommender.load(self.directory), copy.deepcopy(self.saved_reference)

    @invariant()
    def assert_equal_states(self):
        assert get_state(self.recommender) == self.reference.get_state()


def test_random_operations_with_interrupts_match_reference_model(tmp_path, monkeypatch):
    # On so small a log, the defaults would merge and compact at every change.
    monkeypatch.setattr("pigi.data.history.MAX_LATE_ROWS", 3)
    monkeypatch.setattr("pigi.recommender.recommender.MAX_DELETED_FRACTION", 0.2)
    minimal_settings = replace(SMALL_SETTINGS, trainer=replace(SMALL_SETTINGS.trainer, max_steps=1, cuts=1))
    recommender = Recommender.fit(pd.DataFrame(INITIAL_ROWS, columns=COLUMNS), settings=minimal_settings)
    create_machine = partial(RecommenderMachine, recommender, tmp_path, outcomes := Counter())
    run_state_machine_as_test(lambda: create_machine(), settings=settings(max_examples=20, stateful_step_count=25))
    assert all(outcomes[name, is_applied] for name in ("add", "remove", "block") for is_applied in (False, True))


CHANGES = {
    "small add": lambda recommender: recommender.add([(1000, 1), (1000, 399), (398, 399), (1001, 1000)]),
    "merging add": lambda recommender: recommender.add([(f"new {user % 3}", user) for user in range(40)]),
    "remove": lambda recommender: recommender.remove([3, 399]),
    "compacting remove": lambda recommender: recommender.remove(range(30)),
}


def get_fingerprint(recommender):
    """Return the results of some queries and all stored arrays, except the index's links and the random salt."""
    lists = recommender.recommend_for([], 500).to_numpy(), recommender.embeddings
    arrays = serialize_model(recommender._compact_model())[1]
    vectors = recommender._model.engine.index.vectors(arrays["users/handles"])
    ignored_prefixes = "index/", "tombstones/salt", "tombstones/digests"
    return *lists, vectors, *(array for key, array in arrays.items() if not key.startswith(ignored_prefixes))


def are_equal(first, second):
    return all(map(np.array_equal, first, second, strict=True))


@pytest.mark.parametrize("name", CHANGES)
def test_exception_at_any_line_leaves_old_or_new_state(model_dir, name):
    change, old_fingerprint = CHANGES[name], get_fingerprint(Recommender.load(model_dir))
    change(changed := Recommender.load(model_dir))
    new_fingerprint = get_fingerprint(changed)
    line_count = run_with_interrupt(partial(change, Recommender.load(model_dir)))
    for line_number in np.linspace(1, line_count, 40, dtype=int).tolist():
        recommender = Recommender.load(model_dir)
        run_with_interrupt(partial(change, recommender), line_number, MemoryError)
        fingerprint = get_fingerprint(recommender)
        if are_equal(fingerprint, old_fingerprint):
            change(recommender)
            assert recommender.users.tolist() == changed.users.tolist()
            np.testing.assert_array_equal(recommender.embeddings, changed.embeddings)
        else:
            assert are_equal(fingerprint, new_fingerprint), line_number


@pytest.mark.parametrize(("method", "name"), [("add", "small add"), ("replace", "small add"), ("remove", "remove")])
def test_failing_index_method_reverts_change(people, model_dir, monkeypatch, method, name):
    def raise_error(*_):
        raise RuntimeError

    monkeypatch.setattr(GraphIndex, method, raise_error)
    with pytest.raises(RuntimeError):
        CHANGES[name](people)
    assert not people.is_modified and are_equal(get_fingerprint(people), get_fingerprint(Recommender.load(model_dir)))

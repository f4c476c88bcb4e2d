"""The inputs of the calls and commands. Each is created on first use, outside the timed region."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import linkpred
from linkpred.io import write_table
from linkpred.predictors.base import Predictor
from pigi.data.synthetic import generate_log
from pigi.index import GraphIndex
from pigi.recommender import Recommender

EDGES_PER_USER, ROWS_PER_USER = 5, 20
MIN_USERS = 200
CONTACTS_PER_NEW_USER = 5
SEED_OFFSET = 1_000_003  # added to the seed, so that no other experiment sees these logs


@dataclass
class BenchmarkFixture:
    size: int
    directory: Path
    seed: int
    device: Any
    fitted: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.rng, self._new_user_counter = np.random.default_rng(self.seed), count()
        self.ids = np.array([f"user_{row * 2654435761 % 2**32:x}" for row in range(self.size)], object)

    @cached_property
    def log(self) -> pd.DataFrame:
        log = generate_log(self.size, EDGES_PER_USER * self.size, ROWS_PER_USER * self.size, self.seed + SEED_OFFSET)
        return log.assign(source=self.ids[log.source], target=self.ids[log.target])

    @cached_property
    def graph(self) -> linkpred.Graph:
        return linkpred.read_graph(self.log)

    @cached_property
    def older_graph(self) -> linkpred.Graph:
        return linkpred.read_graph(self.log[: len(self.log) * 4 // 5])

    @cached_property
    def pairs(self) -> pd.DataFrame:
        source = self.rng.integers(self.size, size=EDGES_PER_USER * self.size)
        target = (source + self.rng.integers(1, self.size, len(source))) % self.size
        return pd.DataFrame({"source": self.ids[source], "target": self.ids[target]})

    @cached_property
    def later_rows(self) -> pd.DataFrame:
        return self.pairs[:100].assign(time=self.log.time.max() + 10**7 + np.arange(100))

    @cached_property
    def log_file(self) -> Path:
        return self.write_file("log.csv", self.log)

    @cached_property
    def model_directory(self) -> Path:
        self.recommender.save(self.directory / "model")
        return self.directory / "model"

    @cached_property
    def vectors(self) -> np.ndarray:
        return self.recommender.embeddings[: self.size]

    @property
    def recommender(self) -> Recommender:
        return self.fitted.get("recommender") or self.fit_recommender()

    @property
    def index(self) -> GraphIndex:
        return self.fitted.get("index") or self.build_index()

    def get_predictor(self, create_predictor: Callable[..., Predictor]) -> Predictor:
        return self.fitted.get(repr(create_predictor)) or self.fit_predictor(create_predictor)

    def fit_recommender(self) -> Recommender:
        return self._cache_model("recommender", Recommender.fit(self.log, seed=self.seed, device=self.device))

    def build_index(self) -> GraphIndex:
        return self._cache_model("index", GraphIndex.build(self.vectors, device=self.device))

    def fit_predictor(self, create_predictor: Callable[..., Predictor]) -> Predictor:
        return self._cache_model(repr(create_predictor), create_predictor(device=self.device).fit(self.graph))

    def _cache_model(self, name: str, model: Any) -> Any:
        """Later calls reuse the model of a timed fit."""
        self.fitted[name] = model
        return model

    def write_file(self, name: str, table: pd.DataFrame) -> Path:
        write_table(table, self.directory / name)
        return self.directory / name

    def sample_users(self, sample_size: int) -> np.ndarray:
        return self.rng.choice(self.ids, sample_size, replace=False)

    def generate_new_users(self, sample_size: int) -> pd.DataFrame:
        """Return the first interactions of new users, with contacts drawn in proportion to activity."""
        names = [f"new_{next(self._new_user_counter)}" for _ in range(sample_size)]
        contacts = self.log.target.take(self.rng.integers(len(self.log), size=sample_size * CONTACTS_PER_NEW_USER))
        return pd.DataFrame({"source": np.repeat(names, CONTACTS_PER_NEW_USER), "target": contacts.to_numpy()})

    def sample_nearby_vectors(self, sample_size: int) -> np.ndarray:
        rows = self.vectors[self.rng.integers(self.size, size=sample_size)]
        return rows + 0.02 * self.rng.standard_normal(rows.shape, np.float32)

    def sample_index_ids(self, sample_size: int) -> np.ndarray:
        return self.rng.choice(self.index.ids, sample_size, replace=False)

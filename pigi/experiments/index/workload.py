"""The vectors of an index experiment: trained embeddings with held-out users, a file, or generated clusters."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import sparse

from linkpred.runtime.errors import InputError
from linkpred.runtime.validation import validate_positive_integer
from pigi.data.contacts import Contacts
from pigi.data.history import History
from pigi.data.reading import get_recommendable_mask, read_log
from pigi.experiments import Context
from pigi.experiments.labels import get_variant_label
from pigi.index import GraphIndex
from pigi.index.validation import validate_vectors
from pigi.qnbn import inference, literal
from pigi.qnbn.rules import Rules
from pigi.settings import QNBNSettings, Settings
from pigi.training.cache import get_active_cache_directory
from pigi.training.pipeline import train_components
from pigi.training.run import Run

CLUSTER_SIZE, CLUSTER_NOISE = 200, 0.05
MIN_VECTORS = 100


@dataclass(frozen=True)
class Workload:
    """An index is built from ``indexed``, and ``inserted`` is added to it. ``held_out`` is only used as queries.

    The rows of ``contacts`` are the users of the three arrays, in that order. It is None for plain vectors.
    """

    name: str
    settings: Settings
    indexed: np.ndarray
    inserted: np.ndarray
    held_out: np.ndarray
    contacts: Contacts | None

    @classmethod
    def from_context(cls, context: Context, source: str | int | None, query_count: int) -> Workload:
        """``source`` is a ``.npy`` file, a number of vectors to generate, or None to train on the dataset.

        ``inserted`` and ``held_out`` each have ``query_count`` rows, or 5% of all rows if that is fewer.
        """
        settings, rng = context.settings, np.random.default_rng(context.settings.seed)
        unindexed_count = 2 * validate_positive_integer("experiment.queries", query_count)
        if source is None:
            name, (indexed, unindexed, contacts) = context.dataset.name, embed_with_holdout(context, unindexed_count)
        else:
            if isinstance(source, int):
                name, vectors = "generated clusters", _generate_clusters(source, settings.model.dim, rng)
            else:
                name, vectors = Path(str(source)).name, _load_vectors(Path(str(source)))
            vectors = vectors[rng.permutation(len(vectors))]
            unindexed, indexed = np.split(vectors, [min(unindexed_count, len(vectors) // 10)])
            settings, contacts = Settings(index=settings.index, seed=settings.seed), None
        if (count := len(indexed) + len(unindexed)) < MIN_VECTORS:
            raise InputError(f"This experiment requires at least {MIN_VECTORS} users or vectors; {name} has {count}.")
        inserted, held_out = np.split(unindexed, [len(unindexed) // 2])
        return cls(name, settings, indexed, inserted, held_out, contacts)

    @property
    def stored(self) -> np.ndarray:
        return np.vstack([self.indexed, self.inserted])

    @property
    def label(self) -> str:
        return get_variant_label(self.settings)

    @property
    def description(self) -> str:
        count, dimension = self.indexed.shape
        duplicate_fraction = 1 - len(np.unique(np.ascontiguousarray(self.indexed).view(f"V{4 * dimension}"))) / count
        return f"{self.name}: {count:,} vectors of dimension {dimension}, {duplicate_fraction:.1%} exact duplicates"

    def build_index(self, vectors: np.ndarray | None = None) -> GraphIndex:
        """Return an index of ``vectors``, by default of ``indexed``."""
        vectors = self.indexed if vectors is None else vectors
        return GraphIndex.build(vectors, self.settings.index, seed=self.settings.seed, device="cpu")

    def compute_affinity(self, index: GraphIndex, qnbn: QNBNSettings) -> sparse.csr_array | None:
        """Return the QNBN's posteriors for ``index.add(inserted, affinity)``. ``index`` holds ``indexed`` only."""
        if self.contacts is None or not qnbn.rules:
            return None
        indexed_users, new_users = np.split(np.arange(len(self.indexed) + len(self.inserted)), [len(self.indexed)])
        if qnbn.literal:
            return literal.compute_affinity(
                self.contacts, Rules.from_settings(qnbn), index, indexed_users, new_users, self.inserted
            )
        return inference.compute_affinity(self.contacts, Rules.from_settings(qnbn), indexed_users, new_users)


def embed_with_holdout(context: Context, holdout_count: int) -> tuple[np.ndarray, np.ndarray, Contacts]:
    """Train without ``holdout_count`` random users (at most 10% of all), and then embed them as new users.

    Returns the trained users' vectors, the held-out users' vectors, and the contacts of both, in that order.
    """
    dataset, settings = context.dataset, context.settings
    ids, log = read_log(dataset.source, dataset.friends, **dataset.reading)
    trained_count = len(ids) - min(holdout_count, max(len(ids) // 10, 1))
    order = np.random.default_rng(settings.seed).permutation(len(ids))
    log = log.renumber_users(np.argsort(order)).sort_rows()
    history = History.from_log(log[log.target < trained_count], log.is_timed)
    run = Run(settings, context.device, cache_dir=get_active_cache_directory())
    encoder, vectors, *_ = train_components(
        history, get_recommendable_mask(ids)[order[:trained_count]], run, with_ranker=False
    )
    contacts = History.from_log(log, log.is_timed).build_contacts(len(ids))
    return vectors, encoder.update_users(contacts, np.arange(trained_count, len(ids))), contacts


def _load_vectors(path: Path) -> np.ndarray:
    try:
        return validate_vectors(np.load(path), None, "vector")
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"Cannot read experiment.vectors={path}: {error}") from error


def _generate_clusters(count: int, dimension: int, rng: np.random.Generator) -> np.ndarray:
    """Return unit vectors around random centers, 20 times nearer to their own cluster than to the others."""
    cluster_count = -(-validate_positive_integer("experiment.vectors", count) // CLUSTER_SIZE)
    vectors = rng.standard_normal((cluster_count, dimension), np.float32).repeat(CLUSTER_SIZE, axis=0)[:count]
    vectors += CLUSTER_NOISE * rng.standard_normal(vectors.shape, np.float32)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

"""Every setting, with its default and its limits. ``conf/`` holds only the differences from these."""

from dataclasses import field, fields, is_dataclass
from numbers import Integral
from typing import Annotated, Any, Literal, dataclass_transform

from pydantic import BeforeValidator, ConfigDict, Field, Strict, ValidationError
from pydantic.dataclasses import dataclass

from linkpred.runtime.errors import InputError

MAX_VECTORS = 100_000_000
MAX_DIMENSION = 4096
MAX_VALUE = 1e36  # differences and their sums must fit a float32
MAX_DEGREE = 128
MAX_BUILD_POOL = 500


def _convert_integral(value: Any) -> Any:
    """Strict mode rejects booleans, as intended, but also NumPy's integers."""
    return int(value) if isinstance(value, Integral) and not isinstance(value, bool) else value


Integer = Annotated[int, Strict(), BeforeValidator(_convert_integral)]
Number = Annotated[float, Strict()]


@dataclass_transform(frozen_default=True)
def _define_settings[T](cls: type[T]) -> type[T]:
    """Make ``cls`` a frozen dataclass whose constructor raises InputError for an invalid or unknown setting."""
    settings_class: Any = dataclass(cls, frozen=True, config=ConfigDict(extra="forbid"))
    initialize, names = settings_class.__init__, [setting.name for setting in fields(settings_class)]
    prefix = group + "." if (group := cls.__name__.removesuffix("Settings").lower()) else ""

    def initialize_or_raise(self: T, *args: Any, **kwargs: Any) -> None:
        if unknown_names := kwargs.keys() - names:
            raise InputError(f"Unknown setting '{prefix}{min(unknown_names)}'. Choose from: {', '.join(names)}.")
        try:
            initialize(self, **dict(zip(names[: len(args)], args, strict=True)), **kwargs)
        except ValidationError as error:
            detail = error.errors()[0]
            name, requirement = ".".join(map(str, detail["loc"])), detail["msg"].removeprefix("Input ")
            raise InputError(f"{prefix}{name} {requirement}, got {detail['input']!r}.") from None

    settings_class.__init__ = initialize_or_raise
    return settings_class


@_define_settings
class ModelSettings:
    """The embedding network.

    Attributes:
        kind: ``paper`` is only Equation 2, which ignores ``attention`` and ``interactions``. ``custom`` is set
            by ``Recommender.fit(encoder=...)``.
        dim: The dimension of the embeddings.
        hidden: The width of each GCN.
        heads: The number of attention heads.
        attention: Whether neighbors are weighted by attention.
        interactions: Whether the interaction GCN is used in addition to the structure GCN.
        similarity: Whether the ranker uses the embedding: its similarities, and the candidates from its index.
        directed: Whether only the users whom a user has contacted are their contacts, so that the others, such
            as followers, can be recommended.
    """

    kind: Literal["pigi", "paper", "custom"] = "pigi"
    dim: Annotated[Integer, Field(ge=4, le=1024)] = 128
    hidden: Annotated[Integer, Field(ge=1, le=1024)] = 32
    heads: Annotated[Integer, Field(ge=1, le=64)] = 4
    attention: bool = True
    interactions: bool = True
    similarity: bool = True
    directed: bool = False


@_define_settings
class TrainerSettings:
    """How the embedding network and then the ranker are trained.

    Attributes:
        max_steps: The limit for the embedding. The ranker's examples are proportional to it, and its steps up to
            five times it, as is its ``check_every``.
        check_every: The number of steps between two validations.
        patience: Training stops after this many validations without an improvement.
        batch_size: The positive pairs in a batch of the embedding network, and the negatives.
        cuts: The maximum number of temporal snapshots of the log. Large logs get fewer.
        precision: Lightning's; ``auto`` is ``bf16-mixed`` on a GPU that supports it, otherwise ``32-true``.
        devices: The number of DDP processes; -1 is one per GPU, or two on the CPU.
    """

    max_steps: Annotated[Integer, Field(ge=1, le=1_000_000)] = 200
    check_every: Annotated[Integer, Field(ge=1, le=1_000_000)] = 25
    patience: Annotated[Integer, Field(ge=1, le=1_000_000)] = 3
    learning_rate: Annotated[Number, Field(ge=0, le=1)] = 0.01
    batch_size: Annotated[Integer, Field(ge=2, le=65_536)] = 256
    cuts: Annotated[Integer, Field(ge=1, le=100)] = 10
    precision: Literal["auto", "32-true", "bf16-mixed"] = "auto"
    devices: Annotated[Integer, Field(ge=-1, le=1024)] = 1


@_define_settings
class IndexSettings:
    """How a vector index is built and searched. The settings are saved with it.

    Attributes:
        degree: The maximum out-degree of a node.
        angle: The minimum angle between two edges of a node, in degrees. A wider angle gives fewer edges.
        build_pool: The beam width of the search for a node's edges, in a build or an insert.
        pool: The default beam width of a query. A wider beam is slower and more precise.
    """

    degree: Annotated[Integer, Field(ge=2, le=MAX_DEGREE)] = 24
    angle: Annotated[Number, Field(ge=0, le=90)] = 60.0
    build_pool: Annotated[Integer, Field(ge=1, le=MAX_BUILD_POOL)] = 128
    pool: Annotated[Integer, Field(ge=1, le=MAX_VECTORS)] = 40


@_define_settings
class QNBNSettings:
    """Which association rules v → c make up the Bayesian network.

    Attributes:
        support: The minimum number of interactions of v with c.
        confidence: The minimum fraction of v's interactions, weighted by recency, that are with c.
        rules: The maximum number of rules per user, and of contacts and intermediate users in a query's network.
            0 disables the network.
        literal: Insert new users by the paper's literal network. Ranking still uses ours.
    """

    support: Annotated[Number, Field(ge=0, le=10**9)] = 0.0
    confidence: Annotated[Number, Field(ge=0, le=1)] = 0.0
    rules: Annotated[Integer, Field(ge=0, le=10_000)] = 100
    literal: bool = False


@_define_settings
class Settings:
    """All settings of a model: one group per component, and the random seed."""

    model: ModelSettings = field(default_factory=ModelSettings)
    trainer: TrainerSettings = field(default_factory=TrainerSettings)
    index: IndexSettings = field(default_factory=IndexSettings)
    qnbn: QNBNSettings = field(default_factory=QNBNSettings)
    seed: Annotated[Integer, Field(ge=0, lt=2**32)] = 0

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> Settings:
        """Invert ``dataclasses.asdict``. Keys of ``values`` that are no field of Settings are ignored."""
        return cls(seed=values["seed"], **{name: group_class(**values[name]) for name, group_class in GROUPS.items()})


GROUPS: dict[str, Any] = {setting.name: setting.type for setting in fields(Settings) if is_dataclass(setting.type)}

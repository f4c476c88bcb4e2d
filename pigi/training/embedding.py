"""Trains the embedding network to predict new contacts, with a sampled softmax loss."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from linkpred.runtime.pair_keys import pack_pairs
from linkpred.runtime.threads import map_items
from pigi.embedding.basis import GraphInputs
from pigi.embedding.custom import CustomEncoder, average_contact_vectors
from pigi.embedding.custom_network import CustomNetwork
from pigi.embedding.encoder import Encoder, MessageCache
from pigi.embedding.inputs import MASKED_LOGIT, Inputs
from pigi.embedding.network import AttentionGCN
from pigi.training.datamodule import BatchDataModule
from pigi.training.module import TrainingModule
from pigi.training.run import Run
from pigi.training.snapshots import Snapshot
from pigi.training.trainer import fit_module

type EmbeddingNetwork = AttentionGCN | CustomNetwork

VALIDATION_BATCH_COUNT = 6
SMALL_BLOCK_SIZE = 512  # users per inference block, so that the activations stay in the CPU's cache
LARGE_BLOCK_SIZE = 65_536  # on CUDA, and for custom encoders, whose blocks recompute the neighborhoods they share


class PairBatch(NamedTuple):
    """Positive pairs ``(users[i], candidates[i])``. The second half of ``candidates`` are negatives for all users.

    Attributes:
        log_expected_counts: The log of each candidate's expected count among the negatives.
        is_masked: Users by negatives; true where the pair is not a valid negative.
    """

    inputs: Inputs
    users: Tensor
    candidates: Tensor
    log_expected_counts: Tensor
    is_masked: Tensor


class PairSampler:
    """Samples batches from one snapshot, without a transfer to or from the host."""

    def __init__(self, snapshot: Snapshot, batch_size: int, device: str) -> None:
        def to_device(array: np.ndarray) -> Tensor:
            return torch.as_tensor(array, device=device)

        self.inputs, self.batch_size, is_eligible = snapshot.inputs, batch_size, snapshot.is_eligible
        users, targets = (endpoints.astype(np.int64) for endpoints in snapshot.targets.nonzero())
        self.users, self.targets = to_device(users), to_device(targets)
        self.pair_cdf = to_device(np.cumsum(np.bincount(users)[users] ** -0.5))  # downweights very active users
        target_counts = np.bincount(targets, minlength=len(is_eligible))
        probabilities = (target_counts / target_counts.sum() + is_eligible / is_eligible.sum()) / 2
        self.negative_cdf = to_device(probabilities.cumsum())
        self.log_expected_counts = to_device(batch_size * probabilities).float().log()

        # A one-hash Bloom filter of the pairs that are not negatives. A false positive only drops a negative.
        (edge_users, positions), all_users = snapshot.contacts.find_top_edges(), np.arange(len(is_eligible))
        pairs = (edge_users, snapshot.contacts.neighbor[positions]), (users, targets), (all_users, all_users)
        keys = np.concatenate([pack_pairs(*pair) for pair in pairs])
        self.bloom_filter = torch.zeros(1 << (32 * len(keys)).bit_length(), dtype=torch.bool, device=device)
        self.bloom_filter[self._hash_keys(to_device(keys))] = True

    def sample_batch(self, generator: torch.Generator) -> PairBatch:
        """Return ``batch_size`` positive pairs and as many negatives."""
        pairs, negatives = (self._sample_indices(cdf, generator) for cdf in (self.pair_cdf, self.negative_cdf))
        users, candidates = self.users[pairs], torch.cat([self.targets[pairs], negatives])
        is_masked = self.bloom_filter[self._hash_keys(users[:, None] << 32 | negatives)]
        return PairBatch(self.inputs, users, candidates, self.log_expected_counts[candidates], is_masked)

    def _sample_indices(self, cdf: Tensor, generator: torch.Generator) -> Tensor:
        uniform = torch.rand(self.batch_size, generator=generator, device=cdf.device, dtype=cdf.dtype)
        return torch.searchsorted(cdf, uniform * cdf[-1], right=True).clamp(max=len(cdf) - 1)

    def _hash_keys(self, keys: Tensor) -> Tensor:
        return (keys * 0x2545F4914F6CDD1D >> 32) & (len(self.bloom_filter) - 1)


def compute_sampled_softmax_loss(network: EmbeddingNetwork, batch: PairBatch) -> Tensor:
    """Includes the log-Q correction, without which popular users are penalized for being sampled often."""
    size = len(batch.users)
    vectors, bias = network(batch.inputs, torch.cat([batch.users, batch.candidates]))
    with torch.autocast(vectors.device.type, enabled=False):  # 16 bits cannot separate close logits
        queries, positives, negatives = vectors.split(size)
        queries, offsets = queries * network.log_scale.exp(), bias[size:] - batch.log_expected_counts
        positive_logits = (queries * positives).sum(1) + bias[size : 2 * size]
        negative_logits = torch.addmm(offsets[size:], queries, negatives.T).masked_fill(batch.is_masked, MASKED_LOGIT)
        return torch.nn.functional.softplus(negative_logits.logsumexp(1) - positive_logits).mean()


def train_embedding(network: EmbeddingNetwork, snapshots: list[Snapshot], run: Run) -> None:
    """Train ``network`` inplace. The last of ``snapshots`` is for validation."""
    settings = run.settings.trainer
    *samplers, validation_sampler = map_items(
        lambda snapshot: PairSampler(snapshot, settings.batch_size, run.device), snapshots
    )
    validation_batches = list(map(validation_sampler.sample_batch, [run.create_generator()] * VALIDATION_BATCH_COUNT))
    datamodule = BatchDataModule(
        lambda step, generator: samplers[step % len(samplers)].sample_batch(generator), validation_batches, run
    )
    fit_module(TrainingModule("embedding", network, compute_sampled_softmax_loss, settings), datamodule, run)


def export_embedding(network: EmbeddingNetwork, graph: GraphInputs) -> tuple[Encoder | CustomEncoder, np.ndarray]:
    """Return the NumPy encoder that serves ``network`` on ``graph``, and the vectors of all users."""
    vectors, _, *messages = (tensor.cpu().numpy() for tensor in compute_embeddings(network, graph.inputs))
    weights, first_hop = network.export_weights(), graph.first_hop.cpu().numpy()
    if isinstance(network, CustomNetwork):
        return CustomEncoder(weights, {"value": vectors.copy(), "first_hop": first_hop}), vectors
    return Encoder(weights, MessageCache(graph.basis.cpu().numpy(), first_hop, *messages)._asdict()), vectors


@torch.no_grad()
def compute_embeddings(network: EmbeddingNetwork, inputs: Inputs) -> tuple[Tensor, ...]:
    """Return the vectors and biases of all users, followed by their messages if ``network`` is an AttentionGCN."""
    all_users = torch.arange(len(inputs.structure), device=inputs.structure.device)
    if isinstance(network, CustomNetwork):
        return map_row_blocks(lambda users: network(inputs, users), all_users, LARGE_BLOCK_SIZE)
    block_size = LARGE_BLOCK_SIZE if all_users.is_cuda else SMALL_BLOCK_SIZE
    messages = map_row_blocks(lambda users: network.compute_messages(inputs, users), all_users, block_size)
    return *map_row_blocks(lambda users: network(inputs, users, messages), all_users, block_size), *messages


def compute_snapshot_vectors(network: EmbeddingNetwork, snapshot: Snapshot) -> np.ndarray:
    """Return the vectors of all users of ``snapshot``. New users are embedded as serving embeds them."""
    vectors = compute_embeddings(network, snapshot.inputs)[0].cpu().numpy()
    if isinstance(network, CustomNetwork):
        contacts, new_users = snapshot.contacts, np.flatnonzero(~snapshot.is_known)
        vectors[new_users] = average_contact_vectors(contacts.select_users(new_users), contacts.activity, vectors)
    return vectors


def map_row_blocks(
    compute_block: Callable[[Tensor], tuple[Tensor, ...]], rows: Tensor, block_size: int
) -> tuple[Tensor, ...]:
    """Concatenate the outputs for blocks of ``rows``. Out of device memory, it retries with smaller blocks."""
    outputs: tuple[Tensor, ...] = ()
    start = 0
    while start < len(rows):
        try:
            blocks = compute_block(rows[start : start + block_size])
            outputs = outputs or tuple(block.new_empty(len(rows), *block.shape[1:]) for block in blocks)
        except torch.OutOfMemoryError:
            if not (block_size := block_size // 2):
                raise
            continue
        for output, block in zip(outputs, blocks, strict=True):
            output[start : start + block_size] = block
        start += block_size
    return outputs

"""``model=paper``: Equation 2 on two plain full-batch GCNs, without our additions.

The paper names no loss, so this uses the standard one: binary cross-entropy on edges and random pairs.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid, normalize
from torch_geometric.nn import GCNConv

from linkpred.runtime.pair_keys import pack_pairs
from pigi.data.contacts import ContactEdges, Contacts
from pigi.embedding.network import MaskedAttention
from pigi.embedding.paper import PaperEncoder, PaperMessageCache
from pigi.settings import ModelSettings
from pigi.training.datamodule import BatchDataModule
from pigi.training.module import TrainingModule
from pigi.training.run import Run
from pigi.training.trainer import SeededInitialization, fit_module

VALIDATION_FRACTION = 0.05  # of the edges
MAX_BATCH_EDGES = 100_000


class PaperGraph(NamedTuple):
    """``counts`` holds the entries of M, scaled to sum to 1 in each row, and ``degree`` those of D, to a mean of 1."""

    edge_index: Tensor
    counts: Tensor
    degree: Tensor

    @classmethod
    def from_edges(cls, edges: ContactEdges, user_count: int, device: str) -> PaperGraph:
        counts = edges.interactions / np.bincount(edges.user, edges.interactions, user_count)[edges.user]
        degree = np.bincount(edges.user, minlength=user_count) * user_count / len(counts)
        edge_index = torch.as_tensor(np.stack([edges.neighbor, edges.user]), device=device).long()
        columns = (torch.as_tensor(column[:, None], device=device).float() for column in (counts, degree))
        return cls(edge_index, *columns)


class PaperGCN(nn.Module):
    """y_i = σ(Σ_j β_ij W_j ⊙ Z_j), where Z = GCN(D, A) and W = GCN(M, A).

    D and M are n × n, so the first layer of each GCN has a row of weights per user.
    """

    def __init__(self, user_count: int, settings: ModelSettings) -> None:
        super().__init__()
        self.user_weights = nn.Parameter(0.1 * torch.randn(2, user_count, settings.hidden))
        self.first_layers = nn.ModuleList(GCNConv(settings.hidden, settings.hidden) for _ in range(2))
        self.second_layers = nn.ModuleList(GCNConv(settings.hidden, settings.dim) for _ in range(2))
        self.query, self.key = nn.Linear(settings.dim, settings.heads), nn.Linear(settings.dim, settings.heads)
        self.attention, self.log_scale = MaskedAttention(), nn.Parameter(torch.tensor(1.5))

    def forward(self, graph: PaperGraph) -> Tensor:
        """Return the unit vectors of all users."""
        return normalize(self.attention(*self.compute_messages(graph), graph.edge_index, 0).tanh().float())

    def compute_messages(self, graph: PaperGraph) -> tuple[Tensor, Tensor, Tensor]:
        """Return the attention values W ⊙ Z, keys and queries of all users."""
        (neighbors, users), (degree_weights, count_weights) = graph.edge_index, self.user_weights
        count_inputs = torch.zeros_like(count_weights).index_add(0, users, graph.counts * count_weights[neighbors])
        z, w = (
            second_layer(first_layer(inputs, graph.edge_index).relu(), graph.edge_index)
            for inputs, first_layer, second_layer in zip(
                (graph.degree * degree_weights, count_inputs), self.first_layers, self.second_layers, strict=True
            )
        )
        return 2 * w.sigmoid() * z, self.key(z), self.query(z)


def compute_edge_loss(network: PaperGCN, batch: tuple[PaperGraph, Tensor, Tensor]) -> Tensor:
    """Return the binary cross-entropy of the sampled edges, with one negative each."""
    graph, (users, positives), negatives = batch
    vectors = network(graph)
    queries = vectors[users] * network.log_scale.exp()
    positive_logits, negative_logits = ((queries * vectors[rows]).sum(1) for rows in (positives, negatives))
    return -(logsigmoid(positive_logits) + logsigmoid(-negative_logits)).mean()


def train_paper_model(contacts: Contacts, run: Run) -> tuple[PaperEncoder, np.ndarray]:
    """Return the NumPy encoder and the vectors of all users."""
    edges, user_count, settings, device = contacts.to_edges(), len(contacts.start), run.settings, run.device
    pairs, pair_by_edge = np.unique(pack_pairs(*np.sort([edges.user, edges.neighbor], axis=0)), return_inverse=True)
    pair_ranks = np.random.default_rng(settings.seed).permutation(len(pairs))
    is_held_out = pair_ranks[pair_by_edge] < int(VALIDATION_FRACTION * len(pairs))
    with SeededInitialization(settings.seed):
        network = PaperGCN(user_count, settings.model)
    network, full_graph = network.to(device), PaperGraph.from_edges(edges, user_count, device)
    if is_held_out.any():
        training_graph = PaperGraph.from_edges(edges.take_rows(~is_held_out), user_count, device)

        def sample_batch(edge_index: Tensor, generator: torch.Generator) -> tuple[PaperGraph, Tensor, Tensor]:
            columns, negatives = (
                torch.randint(bound, [min(len(pairs), MAX_BATCH_EDGES)], generator=generator, device=device)
                for bound in (edge_index.shape[1], user_count)
            )
            return training_graph, edge_index[:, columns], negatives

        held_out_edges = full_graph.edge_index[:, torch.as_tensor(is_held_out, device=device)]
        datamodule = BatchDataModule(
            lambda _, generator: sample_batch(training_graph.edge_index, generator),
            [sample_batch(held_out_edges, run.create_generator())],
            run,
        )
        fit_module(TrainingModule("embedding", network, compute_edge_loss, settings.trainer), datamodule, run)
    with torch.no_grad():
        messages = PaperMessageCache(*(tensor.cpu().numpy() for tensor in network.compute_messages(full_graph)))
        encoder = PaperEncoder({"log_scale": network.log_scale.numpy(force=True)}, messages._asdict())
        return encoder, network(full_graph).cpu().numpy()

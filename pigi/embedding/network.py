"""The two GCNs and the masked multi-head attention over them."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu, normalize
from torch_geometric.nn import MessagePassing
from torch_geometric.utils import softmax

from pigi.data.contacts import ACTIVITY
from pigi.embedding.inputs import (
    BAND_COUNT,
    EDGE_FEATURE_WIDTH,
    INTERACTION_WIDTH,
    MASKED_LOGIT,
    MAX_ATTENDED_NEIGHBORS,
    STRUCTURE_WIDTH,
    Inputs,
    assign_bands,
)
from pigi.settings import ModelSettings

type Messages = tuple[Tensor, ...]  # the attention values and keys

# The keys of the file format that differ from the state_dict's.
STORED_KEYS = {
    "edge_prior.weight": "tie.weight",
    "edge_prior.bias": "tie.bias",
    "skip.weight": "own.weight",
    "term_mask": "used",
}


class MaskedAttention(MessagePassing):
    r"""Equation 2 of the PI-IGI paper: :math:`\sum_j \beta_{ij} z_j`, with β averaged over the heads.

    :math:`\beta_{ij} = \mathrm{softmax}_j(\mathrm{LeakyReLU}(q_i + k_j) + p_{ij})` over the contacts j of i.

    Shapes:
        ``value`` (contacts, dim), ``key`` (contacts, heads), ``query`` (users, heads),
        ``edge_index`` (2, edges) from contact to user, ``prior`` (edges, heads) → (users, dim).
    """

    def __init__(self) -> None:
        super().__init__(aggr="sum")

    def forward(self, value: Tensor, key: Tensor, query: Tensor, edge_index: Tensor, prior: Tensor | float) -> Tensor:
        logits = leaky_relu(query[edge_index[1]] + key[edge_index[0]], 0.2) + prior
        beta = softmax(logits.float(), edge_index[1], num_nodes=len(query)).mean(1, keepdim=True)
        return self.propagate(edge_index, value=(value, None), beta=beta, size=(len(value), len(query)))

    def message(self, value_j: Tensor, beta: Tensor) -> Tensor:
        return beta * value_j


class AttentionGCN(nn.Module):
    """Computes a unit vector y and a bias b per user. The logit that u contacts v is ``scale · y_u·y_v + b_v``.

    The structure GCN gives Z and the interaction GCN gives the gates W. y is a gated sum of the attention over the
    contacts' z = W ⊙ Z and of the user's two sketches. Gates scale bands of a sketch, never single dimensions, so
    weights trained on one basis are valid on another.

    ``pigi.embedding.encoder.Encoder`` implements the same network in NumPy.
    """

    band_matrix: Tensor
    term_mask: Tensor

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        hidden, dim = settings.hidden, settings.dim
        self.structure_gcn = nn.Linear(STRUCTURE_WIDTH, hidden)
        self.interaction_gcn = nn.Linear(INTERACTION_WIDTH, hidden)
        self.structure_out = nn.Linear(hidden, dim, bias=False)
        self.interaction_out = nn.Linear(hidden, BAND_COUNT)
        self.query, self.key = nn.Linear(2 * hidden, settings.heads), nn.Linear(2 * hidden, settings.heads)
        self.edge_prior = nn.Linear(EDGE_FEATURE_WIDTH, settings.heads)
        self.attention = MaskedAttention()
        self.mix = nn.Linear(2 * hidden, 3 * BAND_COUNT)
        self.skip = nn.Linear(2 * hidden, dim, bias=False)
        self.bias_hidden, self.bias_out = nn.Linear(len(ACTIVITY), hidden), nn.Linear(hidden, 1)
        self.log_scale = nn.Parameter(torch.tensor(2.0))
        # Broadcasts one value per band to the band's dimensions.
        self.register_buffer("band_matrix", torch.eye(BAND_COUNT)[:, assign_bands(dim)], persistent=False)
        for layer in (self.structure_out, self.skip):
            nn.init.normal_(layer.weight, std=0.003)  # the sketches dominate initially
        self.register_buffer("term_mask", torch.tensor([1.0, 1.0, settings.interactions])[:, None])
        if not settings.attention:
            _disable_layers(self.query, self.key, self.edge_prior)
        if not settings.interactions:
            _disable_layers(self.interaction_gcn, self.interaction_out, self.edge_prior)

    def forward(self, inputs: Inputs, users: Tensor, messages: Messages | None = None) -> tuple[Tensor, Tensor]:
        """Return the vectors (users, dim) and biases (users,). ``messages`` are those of all users, if precomputed."""
        user_inputs = inputs.select_users(users)
        hidden = self._compute_hidden(user_inputs.structure, user_inputs.interaction)
        attended = self._apply_attention(inputs, user_inputs, hidden, messages)
        terms = attended, user_inputs.structure_sketch, user_inputs.interaction_sketch
        gates = (2 * self.term_mask * self.mix(hidden).sigmoid().view(-1, len(terms), BAND_COUNT)) @ self.band_matrix
        vectors = self.skip(hidden) + sum(gate * term for gate, term in zip(gates.unbind(1), terms, strict=True))
        activity = user_inputs.interaction[:, : len(ACTIVITY)]
        return normalize(vectors.float()), self.bias_out(self.bias_hidden(activity).tanh()).squeeze(1).float()

    def compute_messages(self, inputs: Inputs, users: Tensor | slice) -> Messages:
        """Return the attention value z of ``users``, and their key for each head."""
        hidden = self._compute_hidden(inputs.structure[users], inputs.interaction[users])
        structure, interaction = hidden.chunk(2, dim=1)
        gates = 2 * self.interaction_out(interaction).sigmoid() @ self.band_matrix
        return gates * (self.structure_out(structure) + inputs.structure_sketch[users]), self.key(hidden)

    def export_weights(self) -> dict[str, np.ndarray]:
        """Return the weights on the host, under their stored keys."""
        return {STORED_KEYS.get(name, name): value.numpy(force=True) for name, value in self.state_dict().items()}

    def _compute_hidden(self, structure: Tensor, interaction: Tensor) -> Tensor:
        return torch.cat([self.structure_gcn(structure).tanh(), self.interaction_gcn(interaction).tanh()], 1)

    def _apply_attention(
        self, inputs: Inputs, user_inputs: Inputs, hidden: Tensor, messages: Messages | None
    ) -> Tensor:
        # Padding is masked, not dropped: with static shapes, a GPU never synchronizes with the host.
        neighbors, is_padding = user_inputs.attended.flatten().clamp(min=0), user_inputs.attended.view(-1, 1) < 0
        slots = torch.arange(len(neighbors), device=neighbors.device)
        if messages is None and len(inputs.structure) > len(neighbors):
            messages, neighbors = self.compute_messages(inputs, neighbors), slots
        value, key = messages or self.compute_messages(inputs, slice(None))
        prior = self.edge_prior(user_inputs.edge_features.flatten(0, 1)).masked_fill(is_padding, MASKED_LOGIT)
        edge_index = torch.stack([neighbors, slots // MAX_ATTENDED_NEIGHBORS])
        return self.attention(value, key, self.query(hidden), edge_index, prior) * (user_inputs.attended[:, :1] >= 0)


def _disable_layers(*layers: nn.Module) -> None:
    for layer in layers:
        for parameter in layer.parameters():
            parameter.requires_grad_(False).zero_()

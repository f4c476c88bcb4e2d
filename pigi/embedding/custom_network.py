"""Adapts a caller's graph encoder to the training pipeline."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize
from torch_geometric.utils import get_num_hops

from linkpred.runtime.errors import InputError
from pigi.data.contacts import ACTIVITY
from pigi.embedding.inputs import INTERACTION_WIDTH, STRUCTURE_WIDTH, Inputs
from pigi.settings import ModelSettings

DEFAULT_HOP_COUNT = 2


class CustomNetwork(nn.Module):
    """Has the interface of ``AttentionGCN``, with the vectors from ``encoder(x, edge_index)``.

    Args:
        create_encoder: Called with the keywords ``in_channels`` and ``out_channels``.

    Attributes:
        signature: Values that change with the encoder's code, arguments or initial weights.

    Raises:
        InputError: The encoder cannot be built, or fails on a small graph.
    """

    def __init__(self, create_encoder: Callable[..., Any], settings: ModelSettings) -> None:
        super().__init__()
        in_channels = 2 * settings.dim + STRUCTURE_WIDTH + INTERACTION_WIDTH
        self.encoder, trial_output = _build_encoder(create_encoder, in_channels, settings.dim)
        self.hop_count = getattr(self.encoder, "num_hops", get_num_hops(self.encoder) or DEFAULT_HOP_COUNT)
        self.signature = repr(self.encoder), self.hop_count, trial_output
        self.bias_hidden, self.bias_out = nn.Linear(len(ACTIVITY), settings.hidden), nn.Linear(settings.hidden, 1)
        self.log_scale = nn.Parameter(torch.tensor(2.0))

    def forward(self, inputs: Inputs, users: Tensor) -> tuple[Tensor, Tensor]:
        """Return the unit vectors (users, dim) and biases (users,), from the subgraph of ``hop_count`` hops."""
        nodes = users.unique()
        edge_index = nodes.new_empty(2, 0)
        for _ in range(self.hop_count):
            attended = inputs.attended[nodes]
            rows, slots = (attended >= 0).nonzero().T
            edge_index = torch.stack([attended[rows, slots], nodes[rows]])
            nodes = torch.cat([nodes, edge_index[0]]).unique()
        columns = inputs.structure_sketch, inputs.interaction_sketch, inputs.structure, inputs.interaction
        x = torch.cat([column[nodes].float() for column in columns], 1)
        vectors = self.encoder(x, torch.searchsorted(nodes, edge_index))[torch.searchsorted(nodes, users)]
        bias = self.bias_out(self.bias_hidden(inputs.interaction[users, : len(ACTIVITY)]).tanh())
        return normalize(vectors.float()), bias.squeeze(1).float()

    def export_weights(self) -> dict[str, np.ndarray]:
        """Return the weights that serving needs, which exclude the encoder's."""
        weights = self.state_dict().items()
        return {name: value.numpy(force=True) for name, value in weights if not name.startswith("encoder.")}


def _build_encoder(create_encoder: Any, in_channels: int, out_channels: int) -> tuple[nn.Module, np.ndarray]:
    """Return the encoder and its output on a cycle of 5 nodes. That call also initializes lazy layers."""
    call = f"encoder(in_channels={in_channels}, out_channels={out_channels})"
    if isinstance(create_encoder, nn.Module) or not callable(create_encoder):
        raise InputError(f"encoder must be a class or function, to be called as {call}, got {create_encoder!r}.")
    nodes = torch.arange(5)
    try:
        encoder = create_encoder(in_channels=in_channels, out_channels=out_channels)
        if not isinstance(encoder, nn.Module):
            raise TypeError(f"it returned {encoder!r}")
        output = encoder(torch.randn(len(nodes), in_channels), torch.stack([nodes, nodes.roll(1)]))
    except Exception as error:
        raise InputError(
            f"{call} must build a torch.nn.Module with forward(x, edge_index), but {create_encoder!r} failed: {error}"
        ) from error
    expected_shape = (len(nodes), out_channels)
    if not isinstance(output, Tensor) or output.shape != expected_shape or not output.isfinite().all():
        actual = f"the shape {tuple(output.shape)}" if isinstance(output, Tensor) else type(output).__name__
        raise InputError(f"encoder must return a finite tensor of shape {expected_shape} for 5 nodes, got {actual}.")
    return encoder, output.float().numpy(force=True)

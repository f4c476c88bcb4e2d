import numpy as np
import pytest
import torch

from pigi.data.history import History
from pigi.data.reading import read_log
from pigi.embedding.basis import compute_graph_inputs
from pigi.embedding.encoder import compute_bias
from pigi.embedding.network import AttentionGCN, MaskedAttention
from pigi.settings import ModelSettings
from pigi.training.embedding import compute_embeddings, export_embedding
from pigi.training.paper import train_paper_model
from pigi.training.run import Run
from pigi.training.trainer import isolate_process_state
from tests.pigi.helpers import SMALL_SETTINGS


@pytest.fixture(autouse=True)
def training_state():
    with isolate_process_state():
        yield


@pytest.fixture(scope="module")
def contacts(messages):
    ids, log = read_log(messages)[:2]
    return History.from_log(log, True).build_contacts(len(ids) + 1)  # the last user has no contact


def compute_graph(contacts, dim=16):
    return compute_graph_inputs(contacts, contacts.degree > 0, dim, 0, "cpu")


def create_random_network(settings):
    torch.manual_seed(0)
    network = AttentionGCN(settings)
    for parameter in network.parameters():
        if parameter.requires_grad:
            parameter.data.normal_(std=0.3)
    return network


def test_attention_is_a_softmax_over_contacts_averaged_over_heads():
    torch.manual_seed(0)
    value, key, query, adjacency = torch.randn(6, 5), torch.randn(6, 3), torch.randn(4, 3), torch.rand(4, 6) < 0.5
    adjacency[:, 0] = True
    logits = torch.nn.functional.leaky_relu(query[:, None] + key, 0.2).masked_fill(~adjacency[:, :, None], -torch.inf)
    actual = MaskedAttention()(value, key, query, adjacency.T.nonzero().T, 0)
    torch.testing.assert_close(actual, logits.softmax(1).mean(2) @ value)


@pytest.mark.parametrize("overrides", [{}, {"attention": False}, {"interactions": False}, {"dim": 7}])
def test_numpy_encoder_matches_torch_network(contacts, overrides):
    settings = ModelSettings(**{"dim": 16} | overrides)
    encoder, vectors = export_embedding(create_random_network(settings), compute_graph(contacts, settings.dim))
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1, rtol=1e-5)
    np.testing.assert_allclose(encoder.embed_users(contacts, contacts.activity), vectors, atol=1e-5)
    np.testing.assert_allclose(encoder.update_users(contacts, np.arange(len(vectors))), vectors, atol=1e-5)


def test_user_features_are_equal_in_training_and_serving(contacts):
    network, graph = create_random_network(SMALL_SETTINGS.model), compute_graph(contacts)
    bias = compute_embeddings(network, graph.inputs)[1]
    np.testing.assert_allclose(compute_bias(network.export_weights(), contacts.activity), bias, atol=1e-5)


def test_paper_encoder_matches_torch_network(contacts):
    encoder, vectors = train_paper_model(contacts, Run(SMALL_SETTINGS, "cpu"))
    np.testing.assert_allclose(encoder.update_users(contacts, np.arange(len(vectors)))[:-1], vectors[:-1], atol=1e-4)


def test_vectors_do_not_depend_on_the_batch(contacts):
    network, inputs = create_random_network(SMALL_SETTINGS.model), compute_graph(contacts).inputs
    users, all_users = torch.tensor([3, 77, 400]), torch.arange(len(contacts.start))
    torch.testing.assert_close(network(inputs, users)[0], network(inputs, all_users)[0][users])


def test_neighbors_are_closer_in_the_basis_than_random_pairs(contacts):
    basis, edges = compute_graph(contacts, 64).basis.numpy(), contacts.to_edges()
    assert (basis[edges.user] * basis[edges.neighbor]).sum(1).mean() > 0.2 + (basis @ basis.T).mean()

from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric.nn import GAT

from linkpred.runtime.errors import InputError
from pigi import Recommender
from pigi.data.history import History
from pigi.data.reading import read_log
from pigi.embedding.basis import compute_graph_inputs
from pigi.embedding.custom_network import CustomNetwork
from pigi.settings import ModelSettings, Settings
from tests.pigi.helpers import SMALL_SETTINGS

create_gatv2 = partial(GAT, hidden_channels=16, num_layers=2, v2=True, dropout=0.1)


@pytest.fixture(scope="module")
def custom_directory(messages, tmp_path_factory):
    directory = tmp_path_factory.mktemp("custom")
    Recommender.fit(messages, settings=SMALL_SETTINGS, encoder=create_gatv2).save(directory)
    return directory


def test_subgraph_forward_matches_full_graph_forward(messages):
    ids, log = read_log(messages)[:2]
    contacts = History.from_log(log, True).build_contacts(len(ids))
    inputs = compute_graph_inputs(contacts, contacts.degree > 0, 16, 0, "cpu").inputs
    network, users = CustomNetwork(create_gatv2, SMALL_SETTINGS.model).eval(), torch.tensor([7, 3, 7, 399])
    edges = [(neighbor, user) for user, row in enumerate(inputs.attended.tolist()) for neighbor in row if neighbor >= 0]
    expected = network.encoder(torch.cat(inputs[:4], 1), torch.tensor(edges).T)
    torch.testing.assert_close(network(inputs, users)[0], torch.nn.functional.normalize(expected)[users])


def test_training_reduces_the_loss_and_is_reproducible(messages, custom_directory, people):
    rng_state = torch.get_rng_state()
    recommender = Recommender.fit(messages, settings=SMALL_SETTINGS, encoder=create_gatv2)
    first_record, last_record = recommender.training.losses["embedding"]
    assert last_record.train_loss < first_record.train_loss
    np.testing.assert_array_equal(recommender.embeddings, Recommender.load(custom_directory).embeddings)
    assert not np.allclose(recommender.embeddings, people.embeddings, atol=0.1)
    assert torch.equal(torch.get_rng_state(), rng_state)


def test_added_user_gets_the_mean_of_its_contacts_and_survives_a_save(custom_directory, tmp_path):
    recommender = Recommender.load(custom_directory)
    trained_vectors = recommender.embeddings
    recommender.add([(1000, 5), (1001, 1002)])
    np.testing.assert_array_equal(recommender.embeddings[:400], trained_vectors)
    np.testing.assert_allclose(recommender.embeddings[400], trained_vectors[5], atol=0.01)
    np.testing.assert_allclose(np.linalg.norm(recommender.embeddings, axis=1), 1, atol=1e-3)
    recommender.add([(1000, user) for user in range(10, 30)])
    assert not np.allclose(recommender.embeddings[400], trained_vectors[5], atol=0.01)
    recommender.remove([9])
    recommender.save(tmp_path)
    pd.testing.assert_frame_equal(Recommender.load(tmp_path).recommend([1, 1000]), recommender.recommend([1, 1000]))
    assert len(recommender.recommend_for([1, 2], top=5)) == 5


def test_refit_of_a_loaded_model_requires_the_encoder(custom_directory):
    recommender = Recommender.load(custom_directory)
    with pytest.raises(InputError, match=r"refit\(encoder="):
        recommender.refit()
    recommender.refit(encoder=create_gatv2)
    assert recommender.training.recall


def test_changed_encoder_does_not_resume_from_the_checkpoint(messages, custom_directory, tmp_path):
    Recommender.fit(
        messages, settings=SMALL_SETTINGS, encoder=partial(create_gatv2, act="tanh"), checkpoint_dir=tmp_path
    )
    recommender = Recommender.fit(messages, settings=SMALL_SETTINGS, encoder=create_gatv2, checkpoint_dir=tmp_path)
    np.testing.assert_array_equal(recommender.embeddings, Recommender.load(custom_directory).embeddings)


@pytest.mark.parametrize(
    ("encoder", "message"),
    [
        ("gatv2", "class or function"),
        (torch.nn.Identity(), "class or function"),
        (lambda: None, "in_channels"),
        (lambda **_: 3, "returned 3"),
        (lambda **_: torch.nn.Identity(), r"forward\(x, edge_index\)"),
        (lambda in_channels, out_channels: GAT(in_channels, 5, 1), r"shape \(5, 16\).*\(5, 5\)"),
    ],
)
def test_invalid_encoder_raises(messages, encoder, message):
    with pytest.raises(InputError, match=message):
        Recommender.fit(messages, settings=SMALL_SETTINGS, encoder=encoder)


def test_encoder_with_the_paper_model_raises(messages):
    with pytest.raises(InputError, match="paper"):
        Recommender.fit(messages, settings=Settings(ModelSettings(kind="paper")), encoder=create_gatv2)


@pytest.mark.gpu
def test_custom_encoder_trains_on_cuda(messages):
    losses = Recommender.fit(messages, settings=SMALL_SETTINGS, encoder=create_gatv2, device="cuda").training.losses[
        "embedding"
    ]
    assert losses[-1].train_loss < losses[0].train_loss

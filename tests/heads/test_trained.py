"""The trained baselines' heads against plain layers and optimisers, an episode at a time."""

from copy import deepcopy

import pytest
import torch
import torch.nn.functional as F
from sklearn.linear_model import Ridge
from torch import nn

from fsbench.backbones.encoder import Encoder, FeatureShape
from fsbench.settings.backbones import Conv4Settings


def descend(network, inputs, classes, steps, lr):
    optimizer = torch.optim.SGD(network.parameters(), lr)
    for _ in range(steps):
        optimizer.zero_grad()
        F.cross_entropy(network(inputs), classes, 1 / classes.bincount()).backward()
        optimizer.step()
    optimizer.zero_grad()
    return network


def last_layer(head):
    layer, rows = nn.Linear(head.weight.shape[1], 3), min(3, len(head.bias))
    with torch.no_grad():
        for mine, learned in (layer.weight, head.weight), (layer.bias, head.bias):
            mine.zero_()[:rows] = learned[:rows]
    return layer


def test_matching(head, agrees):
    def oracle(support, classes, query):
        attention = (10 * F.cosine_similarity(query[:, None], support, dim=-1)).softmax(1)
        return (attention @ F.one_hot(classes).double() / classes.bincount()).log()

    agrees(head("matching"), oracle)


def test_matching_learns_from_classes_that_get_no_attention(head, batch):
    matching = head("matching", scale=300).float()
    support, labels, query = (part.float() for part in batch.inputs)
    loss, _ = matching.loss(support, labels, query, (batch.truth + 1) % 3)
    assert 0 < torch.autograd.grad(loss, matching.scale)[0] < torch.inf


def test_r2d2(head, agrees):
    def oracle(support, classes, query):
        support, query = (F.pad(part, (0, 1), value=1) for part in (support, query))
        shares = 1 / (3 * classes.bincount()[classes])
        return 4 * Ridge(2, fit_intercept=False).fit(support, F.one_hot(classes), shares).predict(query)

    agrees(head("r2d2", penalty=2, scale=4), oracle)


@pytest.mark.parametrize("outputs", [0, 2, 5])
def test_anil(head, agrees, outputs):
    anil = head("anil", outputs=outputs, lr=0.1)
    agrees(anil, lambda support, classes, query: descend(last_layer(anil), support, classes, 10, 0.1)(query))


@pytest.fixture
def feat(head):
    feat = head("feat", temperature=8, balance=0.5)
    feat.outward.reset_parameters()  # from zero, which would hide the attention
    return feat


def attend(feat, vectors):
    attention = nn.MultiheadAttention(12, 1)
    attention.in_proj_weight, attention.out_proj = feat.inward.weight, feat.outward
    return F.layer_norm(vectors + attention(vectors, vectors, vectors)[0], [12])


def test_feat(feat, agrees):
    def oracle(support, classes, query):
        prototypes = torch.stack([support[classes == number].mean(0) for number in range(3)])
        return -(torch.cdist(query, attend(feat, prototypes)) ** 2) / 8

    agrees(feat, oracle)


def test_feat_adapts_each_class_apart_for_its_auxiliary_loss(feat, batch):
    expected = []
    for (support, classes, query), truth in zip(batch.episodes, batch.truth, strict=True):
        vectors, labels = torch.cat([support, query]), torch.cat([classes, truth])
        centres = torch.stack([attend(feat, vectors[labels == number]).mean(0) for number in range(3)])
        expected.append(F.cross_entropy(-(torch.cdist(vectors, centres) ** 2) / 8, labels))
    loss, logits = feat.loss(*batch.inputs, batch.truth)
    torch.testing.assert_close(loss, F.cross_entropy(logits.mT, batch.truth) + 0.5 * sum(expected) / 2)


@pytest.mark.parametrize("size", [1, 2, 3, 5, 10])
def test_relation_is_a_network_on_stacked_pairs(head, batch, size):
    relation = head("relation", FeatureShape(0, (4, size, size)))
    relation.of_query.reset_parameters()
    support, query = torch.randn(2, 7, 4, size, size), torch.randn(2, 12, 4, size, size)
    weight = torch.cat([relation.of_class.weight, relation.of_query.weight], 1)
    expected = torch.empty(2, 12, 3)
    for episode, (_, classes, _) in enumerate(batch.episodes):
        for number in range(3):
            mean = support[episode, classes == number].mean(0)
            pairs = torch.cat([mean.expand_as(query[episode]), query[episode]], 1)
            expected[episode, :, number] = relation.compare(F.conv2d(pairs, weight, padding="same"))[:, 0]
    loss, logits = relation.loss(support, batch.inputs[1], query, batch.truth)
    torch.testing.assert_close(logits, expected)
    torch.testing.assert_close(loss, (expected.sigmoid() - F.one_hot(batch.truth)).square().mean())


@pytest.fixture
def images(batch):
    """An encoder, and one episode for it."""
    encoder = Encoder(Conv4Settings(name="conv4", channels=6), 16)
    return encoder, (torch.rand(1, 7, 3, 16, 16), batch.inputs[1][:1], torch.rand(1, 12, 3, 16, 16))


def test_maml_fine_tunes_a_copy_and_gives_queries_the_supports_statistics(head, images):
    encoder, (support, labels, query) = images
    maml, before = head("maml", encoder.eval().shape, lr=0.1, test_steps=3), deepcopy(encoder.state_dict())
    with torch.no_grad():
        logits = maml(support, labels, query)
    torch.testing.assert_close(encoder.state_dict(), before, rtol=0, atol=0)
    assert not any(module.training for module in encoder.modules())
    assert set(maml.state_dict()) == {"weight", "bias"}

    network = descend(
        nn.Sequential(encoder, last_layer(maml)).train(), support[0], labels[0].argmax(1), 3, 0.1
    )
    torch.optim.swa_utils.update_bn([support[0]], network)
    torch.testing.assert_close(logits[0], network.eval()(query[0]))


def test_mamls_gradient_is_the_slope_of_its_loss(head, images, batch):
    encoder, episode = images
    maml = head("maml", encoder.shape, lr=0.1, steps=2).train()
    weights = [*encoder.parameters(), *maml.parameters()]
    direction = [torch.randn_like(weight) for weight in weights]
    gradients = torch.autograd.grad(maml.loss(*episode, batch.truth[:1])[0], weights)

    def loss_after(distance):
        for weight, change in zip(weights, direction, strict=True):
            weight.data += distance * change
        return maml.loss(*episode, batch.truth[:1])[0].item()

    slope = (loss_after(1e-8) - loss_after(-2e-8)) / 2e-8
    assert sum((g * d).sum() for g, d in zip(gradients, direction, strict=True)) == pytest.approx(slope, 1e-5)


def test_first_order_mamls_gradient_is_that_of_the_adapted_network(head, images, batch):
    encoder, (support, labels, query) = images
    maml = head("maml", encoder.shape, lr=0.1, steps=2, first_order=True).train()
    network = descend(
        nn.Sequential(deepcopy(encoder), last_layer(maml)), support[0], labels[0].argmax(1), 2, 0.1
    )
    F.cross_entropy(network(query[0]), batch.truth[0]).backward()
    maml.loss(support, labels, query, batch.truth[:1])[0].backward()
    torch.testing.assert_close(*([w.grad for w in each.parameters()] for each in (encoder, network[0])))


@pytest.mark.parametrize("name", ["matching", "relation", "feat", "r2d2", "ridge", "anil", "maml"])
def test_learned_views_and_rotation_compose_with(name, trainer):
    training = trainer("vlcl", {"head": name, "terms.rotation": True, "train": {"ways": 2, "steps": 1}})
    logged = training.step(0).logged
    assert 0 < logged["views.gradient_norm"] < torch.inf
    assert all(logged[term].isfinite() for term in ("episodic", "contrastive", "rotation"))

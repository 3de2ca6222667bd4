"""The loss term: what it draws, what it learns, and that it reads no label."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image

from fsbench import records, runner, tensors
from fsbench.data.prepare import find
from fsbench.errors import UserError
from fsbench.model import Model, load_model
from fsbench.objectives.manifold import tuple_loss
from fsbench.observer import Observer, Stopped
from fsbench.overrides import merge, nest
from fsbench.planning import plan

FROZEN = {
    "train": {"augment": "none", "flip": False},
    "backbone.dimensions": 8,
    "terms.manifold": {"trains": "projection", "pca_start": True},
}
QUICK = {"test": {"retrieval": False, "shots": []}, "validation.count": 0}


def test_losses_agree_with_torch():
    torch.manual_seed(0)
    anchor, positive, negative = F.normalize(torch.randn(3, 50, 3), dim=2)
    expected = F.triplet_margin_with_distance_loss(
        anchor,
        positive,
        negative,
        distance_function=lambda a, b: 2 - 2 * F.cosine_similarity(a, b),
        margin=0.5,
        reduction="none",
    )
    torch.testing.assert_close(tuple_loss(anchor, positive, negative, "triplet", 0.5), expected)
    near, far = (
        F.hinge_embedding_loss(
            F.pairwise_distance(anchor, other, eps=0), torch.full((50,), sign), 0.7, reduction="none"
        )
        for other, sign in ((positive, 1), (negative, -1))
    )
    torch.testing.assert_close(tuple_loss(anchor, positive, negative, "contrastive", 0.7), near**2 + far**2)


def test_a_negative_that_is_a_copy_of_its_anchor_gives_a_finite_gradient():
    anchor = torch.eye(2, requires_grad=True)
    tuple_loss(anchor, anchor.flip(0), anchor.detach(), "contrastive", 0.7).sum().backward()
    assert anchor.grad.isfinite().all()


@pytest.fixture
def labelled(tmp_path, monkeypatch):
    """labelled(seed) is a dataset whose training images are the same for any seed, but not their classes."""
    images = find("demo").split("train", 16).images[::10][:60]

    def make(seed):
        monkeypatch.setenv("FSBENCH_DATA", str(tmp_path / f"data{seed}"))  # so no features are shared
        classes = np.append(np.random.default_rng(seed).permutation(48) % 4, 4 + np.arange(12) % 4)
        for number, (image, label) in enumerate(zip(images, classes, strict=True)):
            folder = tmp_path / f"set{seed}" / f"c{label}"
            folder.mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(folder / f"c{label}_{number}.png")
        card = tmp_path / f"set{seed}.toml"
        splits = "train = ['c0', 'c1', 'c2', 'c3'], val = ['c4', 'c5'], test = ['c6', 'c7']"
        card.write_text(f"source = 'set{seed}'\nsplit = {{ {splits} }}")
        return card

    return make


@pytest.mark.parametrize("settings", [{}, FROZEN], ids=["whole", "projection"])
def test_shuffling_the_training_labels_gives_the_same_weights(settings, labelled, tiny_job):
    settings = merge(nest(QUICK | {"train.steps": 6}), nest(settings))
    first, second = (runner.execute(tiny_job("mom", settings, labelled(seed))) for seed in (0, 1))
    assert first.reports != second.reports
    assert first.weights == second.weights != tensors.fingerprint(Model(load_model(first).spec).state_dict())


def test_tuples_come_from_the_pools_and_each_epoch_redraws_the_hardest_negatives(trainer):
    run = trainer("mom", {"terms.manifold": {"hardest": 3, "tuples": 50}})
    term, chosen = run.terms["manifold"], []
    for index in 0, term.epoch:
        embedding = term.features.embedding()
        run.step(index)
        chosen.append(term.hard_negatives)
        rows, _ = term.draw()
        for anchor, positive, negative in rows.view(3, -1).T:
            pool = term.negatives[anchor][term.negatives[anchor] >= 0]
            assert positive >= 0
            assert positive in term.positives[anchor]
            assert negative in pool[(embedding[pool] @ embedding[anchor]).argsort(descending=True)[:3]]
    assert not torch.equal(*chosen)


def test_weights_follow_manifold_similarity(trainer):
    losses = []
    for method in "mom", "mom-unweighted":
        run = trainer(method, FROZEN)
        losses.append(run.step(0).logged["loss"])
        term = run.terms["manifold"]
        assert (term.weights.diff() <= 0).all()
        assert (term.weights == 1).all() == (method == "mom-unweighted")
    assert losses[0] != losses[1]


def test_the_baseline_takes_five_nearest_neighbours_and_any_other_image(trainer):
    run = trainer("mom-nn-random", FROZEN | {"terms.manifold.tuples": 5000})
    run.step(0)
    term = run.terms["manifold"]
    descriptors = term.features.descriptors()
    cosines = (descriptors @ descriptors.T).fill_diagonal_(-1)
    torch.testing.assert_close(cosines.gather(1, term.positives), cosines.topk(5).values)
    anchors, _, negatives = term.draw()[0].chunk(3)
    assert (anchors != negatives).all()
    assert len(negatives.unique()) > 0.9 * len(descriptors)
    assert "negative_precision" not in term.report()


def test_pn_mom_waits_and_then_mines_again_each_epoch(trainer):
    run = trainer("pn-mom", {"train.steps": 10})
    term = run.terms["manifold"]
    assert run.step(2).logged["manifold"] == 0
    assert run.step(3).logged["manifold"] > 0
    first = term.positives.clone()
    run.step(4)
    assert torch.equal(term.positives, first)
    run.step(3 + term.epoch)
    assert not torch.equal(term.positives, first)


@pytest.mark.parametrize(
    "settings", [FROZEN, {"terms.manifold": {"remine": 1}}], ids=["projection", "remined"]
)
def test_resuming_across_epochs_gives_the_same_weights(settings, labelled, tiny_job):

    class Stopper(Observer):
        def should_stop(self):
            return True

    settings = merge(nest(QUICK | {"train.steps": 5, "terms.manifold.tuples": 24}), nest(settings))
    job = tiny_job("mom", settings, labelled(0))
    undisturbed = runner.execute(job)
    runner.discard(job.spec.id)
    for _ in range(5):
        with pytest.raises(Stopped):
            runner.execute(job, Stopper())
    resumed = runner.execute(job)
    assert (resumed.weights, resumed.reports) == (undisturbed.weights, undisturbed.reports)


@pytest.mark.parametrize(
    ("trains", "changed"),
    [("projection", set()), ("weights", {"weight"}), ("all", {"weight", "running_mean"})],
)
def test_only_what_is_named_trains(trains, changed, trainer):
    run = trainer("mom", FROZEN | {"terms.manifold.trains": trains})
    before = {name: tensor.clone() for name, tensor in run.model.encoder.backbone.state_dict().items()}
    run.step(0)
    after = run.model.encoder.backbone.state_dict()
    moved = {name.rpartition(".")[2] for name in before if not torch.equal(before[name], after[name])}
    assert moved & {"weight", "running_mean"} == changed


def test_a_pca_start_is_the_pca_baseline_and_step_0_is_the_same_model(tiny_job):
    shared = {"test.shots": [], "validation.count": 0}
    still = tiny_job("mom", FROZEN | shared | {"lr": 1e-12})
    pca = tiny_job("mom-pca", shared | {"train.steps": 0, "test.pca": 8})
    assert runner.execute(still).retrieval[0]["map"] == pytest.approx(
        runner.execute(pca).retrieval[0]["map"], abs=0.01
    )
    initial = runner.execute(tiny_job("mom-initial", FROZEN | QUICK | {"train.steps": 0}))
    assert initial.weights == tensors.fingerprint(Model(still.spec).state_dict())


@pytest.mark.parametrize("preset", ["paper", "cpu"])
def test_the_baselines_have_the_encoder_of_mom(preset, monkeypatch):
    monkeypatch.setattr("fsbench.backbones.timm_models.fetch", lambda settings: None)
    mom, initial, pca = (plan(name, "demo", preset=preset) for name in ("mom", "mom-initial", "mom-pca"))
    assert (mom.spec.validation.keep, initial.spec.train.steps, pca.spec.train.steps) == ("last", 0, 0)
    assert mom.spec.backbone.pretrained
    assert (
        initial.spec.backbone
        == mom.spec.backbone
        == pca.spec.backbone.model_copy(update={"dimensions": pca.test.pca})
    )
    assert (pca.spec.image_size, pca.spec.store_size) == (mom.spec.image_size, mom.spec.store_size)


def test_a_finished_run_can_be_mined_unless_it_knows_other_classes(tiny_job, trainer, labelled):
    source = runner.execute(tiny_job("pn", QUICK))
    features = {"terms.manifold.features": {"run": source.id, "descriptor": "embedding"}}
    terms = [trainer("mom", features | {"seed": seed}).terms["manifold"] for seed in (0, 1)]
    own = trainer("mom", {"terms.manifold.features.descriptor": "embedding"}).terms["manifold"]
    assert torch.equal(terms[0].features.descriptors(), terms[1].features.descriptors())
    assert not torch.equal(terms[0].features.descriptors(), own.features.descriptors())
    with pytest.raises(UserError, match="whole id"):
        tiny_job("mom", {"terms.manifold.features.run": source.id[:-2]})
    with pytest.raises(UserError, match="leak"):
        tiny_job("mom", QUICK | features, labelled(0))


def test_another_backbone_is_mined_at_each_size(tiny_job, labelled, monkeypatch):
    import timm

    from fsbench.backbones import timm_models

    def create(settings, **options):  # stands in for the download
        model = timm.create_model(settings.name, num_classes=0)
        model.conv1.register_forward_pre_hook(
            lambda _, inputs: seen.update({inputs[0].shape[-1]: len(inputs[0])})
        )
        return model

    seen = {}
    monkeypatch.setattr(timm_models, "create", create)
    features = {"backbone": "test_resnet.r160_in1k", "sizes": [64, 40]}
    record = runner.execute(tiny_job("mom", QUICK | {"terms.manifold.features": features}, labelled(0)))
    assert seen == {64: 48, 40: 48}
    assert record.reports["manifold"]["anchors"] > 0


def test_the_report_and_the_figure_show_the_kept_pools(tiny_job):
    from fsbench.reporting.anchors import figure

    record, split = (
        runner.execute(tiny_job("mom", QUICK | {"terms.manifold.miner.anchors": 5})),
        find("demo").split("train", 16),
    )
    pools = tensors.under("manifold.", tensors.read(record.folder / records.ARTIFACTS)[0])
    pairs = [
        (a, p) for a, pool in zip(pools["anchors"], pools["positives"], strict=True) for p in pool if p >= 0
    ]
    right = np.mean([split.labels[a] == split.labels[p] for a, p in pairs])
    assert record.reports["manifold"]["positive_precision"] == pytest.approx(100 * right, abs=0.01)
    assert len(pools["anchors"]) <= 5
    panels = figure(record, anchors=1).axes
    for panel, row in (0, pools["anchors"][0]), (1, pools["positives"][0, 0]), (5, pools["negatives"][0, 0]):
        np.testing.assert_array_equal(panels[panel].images[0].get_array(), split.images[row])


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"terms.manifold.positives": "nearest"}, "weighted=false"),
        ({"terms.manifold.delay": 0.5}, "nothing would train"),
        ({"terms.manifold.trains": "projection"}, "embeds each image once"),
        ({"terms.manifold.pca_start": True, "backbone.dimensions": None}, "no projection"),
        ({"terms.manifold.features.sizes": 32}, "Only a pretrained"),
    ],
)
def test_settings_that_cannot_work_are_refused_before_training(settings, cause, tiny_job):
    with pytest.raises(UserError, match=cause):
        tiny_job("mom", settings)

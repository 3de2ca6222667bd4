import pytest
import torch
import torch.nn.functional as F
from sklearn.metrics import log_loss

from fsbench import records, runner, tensors
from fsbench.objectives.base import Step


@pytest.mark.parametrize("method", ["cross-entropy", "baseline++"])
def test_the_loss_is_the_cross_entropy_over_all_training_classes(method, trainer, float64):
    training = trainer(method, {"train": {"augment": "none", "flip": False}})
    context, term = training.context, training.terms["classification"]
    step = Step(context, 0, 0.1)
    rows = step.flat(40)
    with torch.no_grad():
        features = context.model.encoder(step.augmented(context.images[rows]))
        if method == "baseline++":
            logits = 10 * F.cosine_similarity(features[:, None], term.classifier.weight, dim=-1)
        else:
            logits = features @ term.classifier.weight.T + term.classifier.bias
        labels = context.split.labels
        expected = log_loss(labels[rows], logits.softmax(1), labels=sorted({*labels}))
        assert term.loss(step).item() == pytest.approx(expected)
    assert step.images_read == 40


def test_the_two_stage_recipes_start_from_one_shared_run(tiny_job):
    job = tiny_job("meta-baseline", {"train.steps": 0})
    assert job.stage.spec.method == "cross-entropy"
    assert tiny_job("feat", {"train.shots": 2}).spec.parent == job.spec.parent
    runs = runner.execute(job), records.find_run(job.spec.parent)
    encoders = [tensors.under("encoder.", tensors.read(run.folder / records.WEIGHTS)[0]) for run in runs]
    torch.testing.assert_close(*encoders)

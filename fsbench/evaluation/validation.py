"""The score that chooses a checkpoint and steers a sweep. It never sees a test class."""

from collections.abc import Callable

from fsbench.data.batches import Images
from fsbench.data.episodes import Sampler
from fsbench.data.store import Dataset
from fsbench.evaluation.episodic import run_episodes, summarise
from fsbench.evaluation.features import embed
from fsbench.objectives.base import Context
from fsbench.records import Choice


def validator(context: Context, data: Dataset) -> Callable[[int], Choice]:
    """A function from the number of steps taken to the model's present score."""
    spec, model, settings = context.spec, context.model, context.spec.validation

    def validate(step: int) -> Choice:
        split = data.split("val", spec.store_size)
        if spec.head.calibrated:
            model.head.calibrate(embed(model.encoder, context.images, spec.head.input))
        features = embed(model.encoder, Images(split.images, context.device), spec.head.input)
        task = {"ways": settings.ways, "shots": spec.train.shots, "queries": settings.queries}
        model.eval()
        correct = run_episodes(
            model.head, features, Sampler(split.labels, 0), **task, episodes=settings.episodes
        )
        model.train()
        summary = summarise(correct, settings.ways * settings.queries)
        return Choice.model_validate({"keep": settings.keep, "step": step} | task | summary)

    return validate

"""The functions behind `import fsbench`. Each loads only the libraries that it needs."""

from collections.abc import Iterable, Mapping, Sequence
from io import StringIO
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fsbench import evaluator, records, runner
from fsbench.data import store
from fsbench.data.prepare import find
from fsbench.data.store import Split
from fsbench.errors import UserError
from fsbench.evaluation.protocol import Test
from fsbench.observer import Observer
from fsbench.planning import plan
from fsbench.records import Record
from fsbench.subject import choose, usual_size

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd
    from torch import Tensor, nn

    from fsbench.pictures import Paths, Support

Run = str | Path | Record  # an id, the start or end of one, a folder, or the record itself
Settings = Mapping[str, Any] | None  # as `--set` takes them: {"beta": 1, "train.ways": 10}
Plugins = str | Path | Iterable[str | Path]


def run(
    method: str | Path,
    dataset: str | Path,
    *,
    backbone: str | None = None,
    preset: str | None = None,
    train_shots: int | None = None,
    steps: int | None = None,
    seed: int | None = None,
    settings: Settings = None,
    plugins: Plugins = (),
    force: bool = False,
    progress: bool = True,
) -> Record:
    """Train a method here and score it, as `fsbench run` does. Finished work is skipped."""
    from fsbench.cli.progress import Display

    flags = _flags({"backbone": backbone, "train.shots": train_shots, "steps": steps, "seed": seed}, settings)
    job = plan(str(method), dataset, preset=preset, settings=flags, plugin_files=_listed(plugins))
    if force:
        runner.discard(job.spec.id)
    display = Display()
    try:
        record = runner.execute(job, display if progress else Observer())
    finally:
        display.close()
    data = store.load(job.spec.dataset, job.spec.fingerprint)
    return evaluator.asked(record, Test(data, job.test, record.trained_on()))


def evaluate(
    model: "Run | nn.Module | Tensor | np.ndarray | None" = None,
    dataset: str | Path | None = None,
    *,
    backbone: str | None = None,
    head: str | None = None,
    ways: int | None = None,
    shots: int | Sequence[int] | None = None,
    queries: int | None = None,
    episodes: int | None = None,
    split: str | None = None,
    imbalance: float | None = None,
    retrieval: bool | None = None,
    image_size: int | None = None,
    name: str | None = None,
    training_features: "Tensor | np.ndarray | None" = None,
    settings: Settings = None,
    plugins: Plugins = (),
    force: bool = False,
) -> Record:
    """Score a run, a `backbone`, a module or a feature matrix on the benchmark's own episodes.

    A module maps RGB images from 0 to 1, [n, 3, image_size, image_size], to [n, dimensions]; a timm model
    gets its own normalisation. A matrix has a row for each of `images(dataset, split)`. Tables call either
    by `name`. `training_features` serve a head or a PCA that is fitted on the training split.
    """
    test: dict[str, Any] = {"ways": ways, "shots": shots, "queries": queries, "episodes": episodes}
    test |= {"split": split, "imbalance": imbalance, "retrieval": retrieval}
    named = {"head": head, "image_size": image_size} | {f"test.{key}": value for key, value in test.items()}
    request: dict[str, Any] = {"settings": _flags(named, settings), "plugin_files": _listed(plugins)}
    if model is None or isinstance(model, Run):
        if name is not None or training_features is not None:
            raise UserError("name and training_features are for your own module or feature matrix.")
        return evaluator.evaluate(model, backbone=backbone, dataset=dataset, force=force, **request)[0]
    if backbone is not None or dataset is None:
        raise UserError("Your own module or feature matrix takes a dataset, and no backbone.")
    from fsbench import external

    return external.evaluate(
        model, dataset, name=name, training_features=training_features, force=force, **request
    )


def load(run: str | Path) -> Record:
    """The record of a run or an evaluation, with all its scores. `encoder` gives a run's network."""
    return records.find(run)


def table(
    name: str | None = None, *, where: Settings = None, by_seed: bool = False, reference: bool = True
) -> "pd.DataFrame":
    """A row for each result, with every setting as a column. `where` is as {"dataset": "cars"}.

    With a `name` such as "table1", that table as `fsbench table NAME --format csv` prints it.
    """
    import pandas as pd

    from fsbench.reporting import formats, results, tables

    if name is None:
        return results.frame(where, by_seed, reference)
    if by_seed:
        raise UserError(f"{name} averages over seeds. Leave out its name to have a row for each.")
    built = tables.build(results.load(reference), name, where)
    return pd.read_csv(StringIO(formats.csv(built))) if built else pd.DataFrame()


def images(dataset: str | Path, split: str = "test", size: int | None = None) -> Split:
    """A split's images, labels and names, in the row order of a feature matrix. None is ever enlarged."""
    data = find(dataset)
    if not data.counts(split):
        raise UserError(f"{data.name} has no {split} classes.")
    if size is not None and size < 1:
        raise UserError(f"size must be a number of pixels, not {size}.")
    return data.split(split, size or usual_size(data))


def encoder(
    run: Run | None = None, *, backbone: str | None = None, settings: Settings = None, plugins: Plugins = ()
) -> "nn.Module":
    """What `export` writes, as a module: RGB images from 0 to 1, [n, 3, h, w], to float32 features."""
    from fsbench.exporting import ImageEncoder

    return ImageEncoder(choose(run, backbone, settings, _listed(plugins)))


def predict(
    run: Run | None = None,
    *,
    support: "Support",
    images: "Paths",
    backbone: str | None = None,
    head: str | None = None,
    top: int | None = 1,
    settings: Settings = None,
    plugins: Plugins = (),
) -> "pd.DataFrame":
    """The columns image, rank, class and score: `top` rows for each image, or one for every class if None.

    `support` is a folder with one folder of examples for each class, or {class: files}.
    """
    import pandas as pd

    from fsbench import pictures
    from fsbench.classifier import Classifier

    if top is not None and top < 1:
        raise UserError(f"top must be at least 1, not {top}.")
    examples, files = pictures.examples(support), pictures.image_files(images)
    subject = choose(run, backbone, _flags({"head": head}, settings), _listed(plugins))
    rows = [
        (str(image), rank, *answer)
        for image, scores in Classifier(subject, examples).predict(files, top)
        for rank, answer in enumerate(scores.items(), 1)
    ]
    return pd.DataFrame(rows, columns=["image", "rank", "class", "score"])


def export(
    run: Run | None = None,
    output: str | Path | None = None,
    *,
    backbone: str | None = None,
    formats: str | Sequence[str] = (),
    settings: Settings = None,
    plugins: Plugins = (),
) -> list[Path]:
    """Write the encoder to the folder `output` as "pt2", "onnx" or both, checked against the original."""
    from fsbench import exporting

    subject = choose(run, backbone, settings, _listed(plugins))
    return list(exporting.export(subject, Path(output) if output else None, _listed(formats)))


def _flags(arguments: Mapping[str, Any], settings: Settings) -> dict[str, Any]:
    """The arguments that were given, under `settings`, which wins as `--set` does."""
    return {key: value for key, value in arguments.items() if value is not None} | dict(settings or {})


def _listed(values: Any) -> list[Any]:
    return [values] if isinstance(values, str | Path) else list(values)

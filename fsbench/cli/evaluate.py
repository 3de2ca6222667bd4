"""fsbench eval"""

from typing import Annotated, Any

import typer

from fsbench.cli.options import Assignments, Json, Plugins, given

Backbone = Annotated[str | None, typer.Option(help="A pretrained timm model, instead of a run.")]
ImageSize = Annotated[int | None, typer.Option(help="Of a --backbone, in pixels.  [default: 224]")]
Run = Annotated[str | None, typer.Argument(help="A run's id, the start or end of one, or its folder.")]


def evaluate(
    run: Run = None,
    backbone: Backbone = None,
    dataset: Annotated[
        list[str] | None, typer.Option(help="A name or a path; repeat for several.  [default: the run's own]")
    ] = None,
    head: Annotated[
        list[str] | None,
        typer.Option(help="From `fsbench list heads`; repeat for several.  [default: the run's own]"),
    ] = None,
    ways: Annotated[int | None, typer.Option(help="Classes in an episode.  [default: 5]")] = None,
    shots: Annotated[list[int] | None, typer.Option(help="Examples of each class.  [default: 1 5]")] = None,
    queries: Annotated[int | None, typer.Option(help="Queries of each class.  [default: 16]")] = None,
    episodes: Annotated[int | None, typer.Option(help="[default: 10000]")] = None,
    split: Annotated[str | None, typer.Option(help="train, val, test or all.  [default: test]")] = None,
    imbalance: Annotated[
        float | None,
        typer.Option(help="Unbalance the queries by a Dirichlet of this concentration; 2 is usual."),
    ] = None,
    retrieval: Annotated[
        bool, typer.Option("--retrieval", help="Also report Recall@K, NMI and mAP.")
    ] = False,
    image_size: ImageSize = None,
    assignments: Assignments = None,
    plugins: Plugins = None,
    force: Annotated[bool, typer.Option("--force", help="Score again even if a record exists.")] = False,
    as_json: Json = False,
) -> None:
    """Score a finished run, or a pretrained backbone, on any dataset with any head."""
    from fsbench import evaluator
    from fsbench.cli.progress import say, show_scores
    from fsbench.overrides import parse_assignments

    test: dict[str, Any] = {"ways": ways, "shots": shots, "queries": queries, "episodes": episodes}
    test |= {"split": split, "imbalance": imbalance, "retrieval": retrieval or None}
    settings = given({"image_size": image_size, "test": given(test)}) | parse_assignments(assignments or [])
    default: list[Any] = [None]
    evaluations = [
        evaluator.plan(
            run,
            backbone=backbone,
            dataset=data,
            settings=given({"head": name}) | settings,
            plugin_files=plugins or [],
        )
        for data in dataset or default
        for name in head or default
    ]
    for evaluation in evaluations:
        record = evaluation.complete(evaluation.score_model, force)
        print(record.to_json()) if as_json else show_scores(record)
    if (used := evaluations[0].subject.spec.backbone).pretrained:
        say(f"{used.name} was pretrained on outside data, which may include these classes.")

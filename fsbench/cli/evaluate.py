"""fsbench eval"""

from typing import Annotated

import typer

from fsbench.cli.options import Assignments, Json, Plugins, given


def evaluate(
    run: Annotated[
        str | None, typer.Argument(help="A run's id, the start or end of one, or its folder.")
    ] = None,
    backbone: Annotated[str | None, typer.Option(help="A timm model to score instead of a run.")] = None,
    dataset: Annotated[str | None, typer.Option(help="A name or a path.  [default: the run's own]")] = None,
    head: Annotated[
        str | None, typer.Option(help="From `fsbench list heads`.  [default: the run's own]")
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
    assignments: Assignments = None,
    plugins: Plugins = None,
    force: Annotated[bool, typer.Option("--force", help="Score again even if a record exists.")] = False,
    as_json: Json = False,
) -> None:
    """Score a finished run, or a pretrained backbone, on any dataset with any head."""
    from fsbench import evaluator
    from fsbench.cli.progress import show_scores
    from fsbench.overrides import parse_assignments

    test = {"ways": ways, "shots": shots, "queries": queries, "episodes": episodes, "split": split}
    test |= {"imbalance": imbalance, "retrieval": retrieval or None}
    settings = given({"head": head, "test": given(test)}) | parse_assignments(assignments or [])
    record, scores = evaluator.evaluate(
        run, backbone=backbone, dataset=dataset, settings=settings, plugin_files=plugins or [], force=force
    )
    if as_json:
        print(record.to_json())
    else:
        show_scores(record, scores)

import shutil

import numpy as np
import pytest
from scipy import stats

from fsbench import records


def line(table, over, test="1-shot"):
    (found,) = [row for row in table if (row["test"], row["interval_over"]) == (test, over)]
    return [float(found[key]) for key in ("A - B", "A - B ci95", "p")]


def oracle(result):
    low, high = result.confidence_interval()
    return pytest.approx([(low + high) / 2, (high - low) / 2, result.pvalue], rel=1e-4, abs=1e-9)


def episodes(run, disjoint=False):
    return run.episode_accuracies(run.scores[0], disjoint)


def test_two_runs_are_paired_episode_by_episode(make, cli, rows):
    first, second = make("vlcl", 41.25, noise=3), make("pn", 40, noise=3)
    table = rows("compare", first.id, second.id)
    assert line(table, "episodes") == oracle(stats.ttest_rel(episodes(first), episodes(second)))
    assert line(table, "disjoint tasks") == oracle(
        stats.ttest_rel(episodes(first, True), episodes(second, True))
    )
    assert "training seeds" not in {row["interval_over"] for row in table}
    assert "takes two or more seeds" in cli("compare", first.id, second.id, "--format", "markdown")[1]


def test_groups_of_the_same_seeds_are_paired_by_seed(make, cli, rows):
    firsts = [make("vlcl", value, {"seed": seed}, noise=2) for seed, value in enumerate([45, 55, 65])]
    seconds = [make("pn", value, {"seed": seed}, noise=2) for seed, value in enumerate([40, 50, 60])]
    means = [[run.scores[0].accuracy for run in side] for side in (firsts, seconds)]
    per_episode = [np.mean([episodes(run) for run in side], axis=0) for side in (firsts, seconds)]
    listed = [",".join(run.id for run in side) for side in (firsts, seconds)]
    for names in ["PN+VLCL", "pn"], listed, [firsts[0].id, seconds[1].id, "--all-seeds"]:
        table = rows("compare", *names)
        assert line(table, "training seeds") == oracle(stats.ttest_rel(*means))
        assert line(table, "episodes") == oracle(stats.ttest_rel(*per_episode))
    assert "the seeds favour B" in cli("compare", "pn", "vlcl")[1]


def test_other_seeds_get_welchs_test_and_a_claim_rests_on_them(make, cli, rows):
    for method, values in ("vlcl", [40, 50, 60]), ("pn", [40, 45]):
        for seed, value in enumerate(values):
            make(method, value, {"seed": seed}, noise=0)
    table = rows("compare", "vlcl", "pn")
    assert line(table, "training seeds") == oracle(stats.ttest_ind([40, 50, 60], [40, 45], equal_var=False))
    assert line(table, "episodes")[2] < 1e-6
    assert "no clear difference" in cli("compare", "vlcl", "pn", "--format", "markdown")[1]


def test_a_run_does_not_differ_from_itself(make, rows):
    run = make("pn", 40, noise=2)
    assert line(rows("compare", run.id, run.id), "episodes") == [0, 0, 1]


def test_a_method_means_its_recipe_unless_settings_are_given(make, cli, rows):
    make("pn", 40)
    for beta, accuracy in (1.5, 45), (5.0, 50):
        make("vlcl", accuracy, {"beta": beta})
    status, _, err = cli("compare", "vlcl", "pn")
    assert status == 1
    assert "beta=1.5" in err
    assert line(rows("compare", "vlcl,beta=5", "pn"), "episodes")[0] == 10
    make("vlcl", 55)
    assert line(rows("compare", "vlcl", "pn"), "episodes")[0] == 15


def test_an_evaluation_is_compared_with_its_run_and_a_folder_with_a_run(make, rescore, rows, tmp_path):
    run = make("pn", 40)
    other = rescore(run, 45, head="ridge", head_settings={})
    assert line(rows("compare", other.id, run.id), "episodes")[0] == 5
    moved = shutil.move(make("cl", 50).folder, tmp_path / "a,b")
    assert line(rows("compare", moved, run.id), "episodes")[0] == 10


def test_what_cannot_be_paired_is_refused_with_the_cause(make, cli):
    run = make("pn", 40)
    fewer, elsewhere, broken = (
        make("cl", 40, queries=8),
        make("rotation", 40, dataset="cub"),
        make("vlcl", 40),
    )
    (broken.folder / records.EPISODES).write_bytes(b"PK")
    for other, cause in [
        (fewer.id, "8 queries"),
        (elsewhere.id, "cub"),
        (broken.id, "damaged"),
        (f"{run.id},{broken.id}", "differ in more than their seed"),
        ("matching", "No finished result"),
        ("nothing", "Unknown run"),
    ]:
        status, out, err = cli("compare", run.id, other)
        assert (status, out) == (1, "")
        assert cause in err


def test_two_copies_of_a_dataset_are_named(make, rows):
    for copy, accuracy in ("a" * 12, 45), ("b" * 12, 50):
        make("cl", accuracy, copy=copy)
        make("pn", 40, copy=copy)
    found = {(row["dataset"], row["A - B"]) for row in rows("compare", "cl", "pn")}
    assert found == {("cars, copy aaaaaa", "5.0"), ("cars, copy bbbbbb", "10.0")}

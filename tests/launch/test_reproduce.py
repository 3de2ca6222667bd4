import pytest

from fsbench import records
from fsbench.launch import reproduce
from fsbench.launch.reproduce import plan_tables

from .helpers import prepare_noise


@pytest.fixture(scope="module", autouse=True)
def datasets(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FSBENCH_DATA", str(tmp_path_factory.mktemp("benchmarks")))
        for name in "miniimagenet", "dogs":
            prepare_noise(name, tmp_path_factory.mktemp("images"))
        yield


def cells(name, **options):
    specs = [task.job.spec for task in plan_tables(name, **options).tasks]
    return [(spec.method, spec.dataset, spec.train.shots) for spec in specs]


def test_table1_is_the_papers_own_rows_and_the_paper_trains_for_each_number_of_shots():
    methods = "pn", "rotation", "cl", "vlcl"
    assert cells("table1", gpu=False) == [(method, "miniimagenet", 1) for method in methods]
    assert cells("table1", gpu=True) == [(method, "miniimagenet", k) for method in methods for k in (1, 5)]
    assert ("maml", "miniimagenet", 1) in cells("table1", gpu=False, all_rows=True)


def test_tables_share_their_runs():
    table1, table4, dogs, everything = (
        [task.id for task in plan_tables(name, preset="smoke", seeds=[0, 1]).tasks]
        for name in ("table1", "table4", "dogs", "all")
    )
    assert len({*table1} & {*table4}) == 2
    assert sorted(everything) == sorted({*table1, *table4, *dogs})


def test_each_column_of_table3_trains_on_its_own_dataset(monkeypatch):
    asked, stand_in, plan = [], reproduce.find("miniimagenet"), reproduce.plan
    monkeypatch.setattr(reproduce, "find", str)
    monkeypatch.setattr(
        reproduce, "plan", lambda method, data, **rest: asked.append(data) or plan(method, stand_in, **rest)
    )
    assert not any(task.evaluations for task in plan_tables("table3", preset="smoke").tasks)
    assert asked == ["cars", "places", "plantae"] * 2


def test_missing_datasets_are_named_before_anything_starts(cli, results):
    status, _, err = cli("reproduce", "all", "--preset", "smoke")
    assert status == 1 and not results.exists()
    assert "Missing datasets: cub, cars, places, plantae" in err and "fsbench prepare cars" in err
    assert "--skip-missing to launch the 9 runs" in err
    assert cli("reproduce", "all", "--preset", "smoke", "--skip-missing", "--dry-run")[1].count("to run") == 9
    assert "--skip-missing" not in cli("reproduce", "table2", "--preset", "smoke")[2]


def test_dogs_trains_on_merged_breeds_and_scores_the_111_unseen(cli, steps):
    status, out, _ = cli("reproduce", "dogs", "--preset", "smoke")
    evaluations = [record for record in records.read_all(reference=False)[0] if record.kind == "eval"]
    assert status == 0 and sorted(record.spec["method"] for record in evaluations) == ["pn", "vlcl"]
    for record in evaluations:
        assert record.spec["dataset"] == "miniimagenet-merged-dogs"
        for score in record.scores:
            assert (score.dataset, score.split, len(score.excluded)) == ("dogs", "all", 9)
            assert f"{score.accuracy:.2f}" in out

    (evaluations[0].folder / records.RECORD).unlink()
    steps.clear()
    assert "1 finished, 1 to run" in cli("reproduce", "dogs", "--preset", "smoke")[2]
    assert not steps and records.existing(evaluations[0].id).scores == evaluations[0].scores

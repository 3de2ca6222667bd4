import pytest

from fsbench import catalog
from fsbench.data.cards import cards
from fsbench.reporting.definitions import Cell, Evaluation, definition, definitions
from fsbench.reporting.published import published


def source(table, name):
    return [row for row in table if row["source"] == name]


@pytest.mark.parametrize("name", definitions())
def test_definitions_name_real_things_and_every_quote_has_a_place(name):
    table = definition(name)
    assert {*table.datasets, *table.stand_ins} <= cards().keys()
    for row in table.rows:
        assert not row.method or catalog.recipe(row.method).name == row.method
    for quote in published(name).quotes:
        assert quote.row in [row.label for row in table.rows]
        assert len(quote.values) == len(table.columns)


def test_cells_are_the_runs_that_the_papers_own_rows_need():
    assert [cell.method for cell in definition("table1").cells("cpu")] == ["pn", "rotation", "cl", "vlcl"]
    wanted = [(d, k) for d in ("cars", "places", "plantae") for k in (1, 5)]
    assert [
        (cell.dataset, cell.settings["train.shots"]) for cell in definition("table3").cells("paper")
    ] == wanted * 2
    on_dogs = Evaluation("dogs", {"test.split": "all"})
    assert definition("dogs").cells("cpu") == [
        Cell(m, "miniimagenet-merged-dogs", {}, on_dogs) for m in ("pn", "vlcl")
    ]
    assert {cell.dataset for cell in definition("table2").on("cub2010").cells("cpu")} == {"cub2010"}


def test_the_quoted_numbers_give_the_gains_that_the_papers_prose_states():
    def gains(table, first, second):
        values = {
            quote.row: [float(v.split()[0]) for v in quote.values if v] for quote in published(table).quotes
        }
        return [a - b for a, b in zip(values[first], values[second], strict=True)][:2]

    assert gains("table1", "PN+VLCL", "PN") == pytest.approx([5.90, 7.60])
    assert gains("table1", "PN+VLCL", "PN+CL") == pytest.approx([2.21, 1.86])
    assert gains("table3", "PN+VLCL", "PN") == pytest.approx([14.83, 11.21], abs=0.011)  # it rounds once more


def test_a_cell_that_was_not_run_is_empty_and_the_footer_fills_it(cli, rows):
    assert [row["1-shot"] for row in source(rows("table", "table1"), "ours")] == [""] * 4
    out = cli("table", "table1")[1]
    assert "fsbench reproduce table1 --preset paper" in out
    assert "mixes backbones" in out
    assert "77.19" in out


def test_a_paper_cell_takes_the_run_trained_at_its_shots(make, rows):
    for shots, accuracy in (1, 50), (5, 60):
        make("pn", accuracy, {"train.shots": shots}, dataset="miniimagenet", preset="paper", benchmark=True)
    table = rows("table", "table1")
    ours = source(table, "ours")[0]
    assert (ours["1-shot"], ours["5-shot"]) == ("50.0", "70.0")
    assert [(row["1-shot"], row["5-shot"]) for row in source(table, "difference")] == [("-5.85", "1.28")]


@pytest.mark.parametrize(
    ("settings", "other"),
    [
        ({}, {"benchmark": False}),
        ({}, {"preset": "cpu"}),
        ({"image_size": 84}, {}),
        ({}, {"transductive": True}),
    ],
)
def test_another_protocol_gets_no_difference(make, rows, settings, other):
    make("pn", 50, settings, dataset="miniimagenet", **{"preset": "paper", "benchmark": True} | other)
    table = rows("table", "table1")
    assert source(table, "ours")[0]["1-shot"] == "50.0"
    assert not source(table, "difference")


def test_presets_never_share_a_column(make, cli):
    for preset in "cpu", "smoke":
        make("pn", 50, dataset="miniimagenet", preset=preset)
    assert cli("table", "table1", "--format", "markdown")[1].count("| Method |") == 2
    assert cli("table", "table1", "--preset", "cpu", "--format", "markdown")[1].count("| Method |") == 1


def test_a_row_takes_the_runs_nearest_to_its_recipe(make, rows):
    for accuracy, settings in (30, {"steps": 0}), (40, {"steps": 7}), (50, {"steps": 7, "beta": 5.0}):
        make("vlcl", accuracy, settings, dataset="miniimagenet")
    assert [row["1-shot"] for row in source(rows("table", "table1"), "ours") if row["1-shot"]] == ["40.0"]
    assert [row["1-shot"] for row in source(rows("table", "table4"), "ours")] == ["40.0", "", "", "50.0"]


def test_a_baseline_appears_once_it_has_been_run(make, rows):
    make("matching", 45, dataset="miniimagenet")
    table = [(row["source"], row["1-shot"]) for row in rows("table", "table1") if "Matching" in row["method"]]
    assert table == [("quoted", "43.56"), ("ours", "45.0")]


def test_table3_takes_only_runs_trained_on_each_columns_dataset(make, rescore, rows):
    rescore(make("pn", 40, dataset="cars"), 30, dataset="places")
    ours = source(rows("table", "table3"), "ours")[0]
    assert (ours["cars 1-shot"], ours["places 1-shot"]) == ("40.0", "")
    assert source(rows("table", "table3", "--dataset", "plantae"), "quoted")[1]["5-shot"] == "75.37"


def test_dogs_gives_our_gain_beside_the_quoted_one(make, rescore, rows):
    for method, accuracy in ("pn", 30), ("vlcl", 35):
        run = make(method, 50, dataset="miniimagenet-merged-dogs")
        rescore(run, accuracy, dataset="dogs", split="all", excluded=["boxer"])
    gains = [
        (row["source"], row["5-shot"]) for row in rows("table", "dogs") if row["method"].startswith("Gain")
    ]
    assert gains == [("quoted", "10.4"), ("ours", "5.0")]


def test_retrieval_fills_the_mining_table_on_a_stand_in(make, cli, rows):
    run = make("pn", 50, dataset="cub2010-retrieval")
    run.spec["method"] = "mom"
    entry = {"dataset": "cub2010-retrieval", "fingerprint": run.dataset.fingerprint, "benchmark": False}
    entry |= {"split": "test", "excluded": [], "pca": None, "recall@1": 31.5, "nmi": 55.25, "ci95": 2.0}
    run.retrieval = [entry]
    run.write()
    (ours,) = [row for row in source(rows("table", "mom"), "ours") if row["R@1"]]
    assert (ours["method"], ours["R@1"], ours["R@1 ci95"], ours["NMI"]) == ("MoM", "31.5", "2.0", "55.25")
    assert "reproduce mom --preset cpu --dataset cub2010-retrieval" in cli("table", "mom")[1]
    assert "Retrieval (%) on cub2010-retrieval" in cli("table")[1]


def test_a_table_of_quoted_methods_says_how_to_fill_it(cli):
    assert "fsbench reproduce conv4 --preset paper" in cli("table", "conv4")[1]


def test_a_mistyped_filter_does_not_pass_for_missing_runs(make, cli):
    make("pn", 40)
    status, _, err = cli("table", "table3", "--backbone", "conv")
    assert status == 1 and "There are: conv4" in err

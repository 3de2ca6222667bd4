import os
import shutil
import subprocess
import sys
from itertools import pairwise

import pytest
from markdown_it import MarkdownIt
from rich.cells import cell_len

from fsbench.reporting import terminal
from fsbench.reporting.results import load
from fsbench.reporting.tables import build

NAMES = [r"[red]a_b & 100% #1 $x$ {y} ~^ \z", "=1+1", "<script>alert(1)</script>", "*a* | `b` __c__ -- it's"]


@pytest.fixture
def odd_names(make):
    make("pn", 30, dataset=NAMES[0])
    for number, name in enumerate(NAMES):
        run = make("pn", 40 + 5 * number, {"seed": number + 1}, dataset=NAMES[0])
        run.spec["method"] = name
        run.write()


def test_names_stay_text_in_the_terminal(odd_names, cli):
    out = cli("table")[1]
    assert all(name in out for name in NAMES)


def test_control_characters_are_spelled_out(make, cli):
    make("pn", 30, dataset="a\x1b[2J\nb")
    for format in "rich", "markdown", "latex":
        assert "\x1b" not in cli("table", "--commands", "--format", format)[1]


def test_names_stay_text_in_markdown(odd_names, cli):
    tokens = MarkdownIt("commonmark").enable("table").parse(cli("table", "--format", "markdown")[1])
    cells = [after.children for token, after in pairwise(tokens) if token.type == "td_open"]
    plain = [
        "".join(child.content for child in cell) for cell in cells if all(c.type == "text" for c in cell)
    ]
    assert set(NAMES) <= set(plain)


def test_a_spreadsheet_runs_no_name_as_a_formula(odd_names, rows):
    assert {row["method"] for row in rows("table")} == {"PN", "'=1+1", *NAMES} - {"=1+1"}


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles_with_booktabs_alone(odd_names, make, rescore, cli, tmp_path):
    for seed in 0, 1:
        run = make("vlcl", 50, {"seed": seed})
    ahead = rescore(run, 60, head="tim", head_settings={}, transductive=True)
    commands = [
        ["table"],
        ["table", "cross-domain"],
        ["table", "table3"],
        ["table", "mom"],
        ["compare", run.id, ahead.id],
    ]
    tables = "".join(cli(*command, "--format", "latex")[1] for command in commands)
    assert r"\textbf{55.00}" in tables
    assert r"\textless{}0.0001" in tables
    source = rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{tables}\end{{document}}"
    (tmp_path / "paper.tex").write_text(source, encoding="utf-8")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize("name", [None, "table1", "table3", "dogs", "cross-domain"])
def test_the_terminal_keeps_every_number_whole_within_80_columns(make, name):
    for dataset in "cars", "places", "plantae", "miniimagenet":
        for seed in 0, 1:
            make("pn", 40 + 5 * seed, {"seed": seed}, dataset=dataset)
            make(
                "vlcl",
                50,
                {"seed": seed, "terms.contrastive.views.optimizer": "adam", "lr": 0.5},
                dataset=dataset,
            )
    tables = build(load(), name)
    text = "".join(segment.text for segment in terminal.segments(tables, 80))
    assert max(cell_len(line) for line in text.splitlines() if "fsbench " not in line) <= 80
    for entry in (entry for table in tables for line in table.lines for entry in line.entries if entry):
        assert entry.lead + entry.rest in text


def test_the_terminal_continues_below_before_it_breaks_a_word(make):
    for dataset in "cars", "places", "plantae":
        make("cl", 40, dataset=dataset)
        make("cl", 45, {"terms.contrastive.temperature": 0.125}, dataset=dataset)
    tables = build(load(), columns=["dataset", "shots"])
    assert "contrastive.temperature=0.125" in "".join(part.text for part in terminal.segments(tables, 80))


def test_output_does_not_depend_on_the_process(make):
    changes = {"lr": 0.5, "beta": 3.0, "train.ways": 7, "train.flip": False, "optimizer.warmup": 0.1}
    make("vlcl", 40, changes)
    make("cl", 45, changes | {"steps": 9})
    command = [sys.executable, "-m", "fsbench", "table", "--format", "csv"]
    outputs = {subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": seed}) for seed in "12"}
    assert len(outputs) == 1

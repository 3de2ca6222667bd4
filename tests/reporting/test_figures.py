import re
from html.parser import HTMLParser

import numpy as np
import pytest

from fsbench import records, runner
from fsbench.data.prepare import find
from fsbench.reporting import plots
from fsbench.reporting.figures import style
from fsbench.reporting.results import load


def draw(kind, *names, **options):
    return plots.draw(kind, plots.Request(load(), names, **options))


def lines(axes):
    return {line.get_gid(): line.get_xydata().tolist() for line in axes.lines if line.get_gid()}


def with_curves(run, accuracy):
    train = {
        "step": [1, 2],
        "accuracy": [20, accuracy],
        **{f"view{n}.{key}": [0.5, n / 10] for n in (1, 2) for key in ("scale", "scale_spread", "shift")},
    }
    run.write_beside(
        records.CURVES, {"train": train, "validation": {"step": [2], "accuracy": [accuracy - 10]}}
    )


def test_curves_show_the_errors_averaged_over_seeds(make):
    for seed, accuracy in enumerate([60, 70]):
        with_curves(make("vlcl", 40, {"seed": seed}), accuracy)
    training, held_out = draw("curves").axes
    assert lines(training) == {"PN+VLCL": [[1, 80], [2, 35]]}
    assert lines(held_out) == {"PN+VLCL": [[2, 45]]}
    assert lines(draw("view-curves", "vlcl").axes[0])["PN+VLCL, view 2"] == [[1, 0.5], [2, 0.2]]


def test_a_line_against_beta_joins_only_runs_that_differ_in_nothing_else(make):
    for beta, accuracy in (5.0, 45), (0.5, 40), (2.0, 50):
        make("vlcl", accuracy, {"beta": beta})
    make("vlcl", 70, {"beta": 1.0, "lr": 0.5})
    assert lines(draw("beta").axes[0]) == {"PN+VLCL": [[0.5, 40], [2, 50], [5, 45]]}


def test_the_forest_shows_both_intervals_of_the_paired_difference(make):
    for seed, (first, second) in enumerate([(45, 40), (50, 40)]):
        make("cl", first, {"seed": seed})
        make("pn", second, {"seed": seed})
    drawn = lines(draw("forest").axes[0])
    assert np.array(drawn["95% interval over seeds"])[:, 0] == pytest.approx(
        [7.5 - 31.77, 7.5 + 31.77], abs=0.01
    )
    assert drawn["95% interval over episodes"] == [[7.5, 0], [7.5, 0]]


def test_an_untrained_run_is_never_named_as_the_method_itself(make):
    make("pn", 40)
    make("pn", 25, {"steps": 0})
    assert [label.get_text() for label in draw("forest").axes[0].get_yticklabels()] == ["PN, untrained"]


def test_views_and_tsne_come_from_the_runs_weights(tiny_job, cli, results):
    run = runner.execute(tiny_job("vlcl"))
    figure = draw("views", run.id, count=2)
    source, view = figure.axes[0], figure.axes[2]
    box, image = source.patches[0].get_bbox(), source.images[0].get_array()
    from scipy.ndimage import map_coordinates

    grid = np.meshgrid(
        *((np.linspace(*ends, 16) + 1) * (len(image) - 1) / 2 for ends in (box.intervaly, box.intervalx)),
        indexing="ij",
    )
    inside_box = map_coordinates(image[..., 0], grid, order=1, mode="grid-constant")
    assert np.asarray(view.images[0].get_array()[..., 0]) == pytest.approx(inside_box, abs=1e-4)

    classes = list(find("demo").counts("val"))[:2]
    (axes,) = draw("tsne", "vlcl", classes=classes).axes
    assert {points.get_gid(): len(points.get_offsets()) for points in axes.collections} == dict.fromkeys(
        classes, 40
    )

    status, out, _ = cli("plot", "views", run.id, "--count", "2")
    png, pdf = (results / "figures" / f"views.{suffix}" for suffix in ("png", "pdf"))
    assert (status, out.split()) == (0, [str(png), str(pdf)])
    assert png.read_bytes().startswith(b"\x89PNG")
    assert b"/Type3" not in pdf.read_bytes()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["beta"], "fsbench sweep"),
        (["forest"], "--against"),
        (["view-curves"], "learned views"),
        (["tsne"], "Name a run"),
        (["views", "pn"], "no weights"),
        (["curves", "--dataset", "cub"], "There are: cars"),
    ],
)
def test_a_figure_with_nothing_to_show_says_why(make, cli, arguments, message):
    make("pn", 40)
    status, _, err = cli("plot", *arguments)
    assert status == 1
    assert message in err


def test_the_report_stands_alone_and_keeps_names_as_text(make, cli, results):
    name = r"<script>alert(1)</script> $\oops$"
    for method, accuracy in ("pn", 40), ("vlcl", 45):
        with_curves(run := make(method, accuracy, dataset=name), accuracy)
    make("pn", 55, dataset="miniimagenet")
    (make("cl", 50).folder / records.RECORD).write_text("{")
    assert cli("report")[0] == 0

    tags, words, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = (
        lambda tag, values: tags.append((tag, dict(values))),
        words.append,
    )
    parser.feed(page := (results / "report.html").read_text(encoding="utf-8"))
    assert "script" not in {tag for tag, _ in tags}
    links = [values[key] for _, values in tags for key in ("src", "href") if key in values]
    assert all(re.match("data:|#", link) for link in links)
    assert sum(tag == "img" for tag, _ in tags) == 3
    for wanted in name, run.id, "45.00", "55.85", "Some CPU", "optimizer.lr", "is damaged", "not drawn":
        assert wanted in "".join(words)
    assert str(results) not in page


def test_a_long_legend_lies_under_the_panels():
    with style.look():
        figure, [part] = style.stacked([2.4])
        axes = part.subplots()
        for number in range(16):
            axes.plot([0, 1], gid=f"PN+CL, 1,000 steps, beta={number}, contrastive.temperature=0.07")
        style.legend(figure)
        figure.draw_without_rendering()
    assert figure.legends[0].get_window_extent().y1 < axes.get_window_extent().y0
    assert axes.get_window_extent().height > 2 * figure.dpi

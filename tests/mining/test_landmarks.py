"""The Oxford and Paris protocol, on a generated set."""

import json

import numpy as np
import pytest
from PIL import Image

from fsbench.evaluation.retrieval_objects import average_precision

RED, BLUE, GREEN = (250, 0, 0), (0, 0, 250), (0, 250, 0)


@pytest.fixture
def town(tmp_path):
    """One picture shows both landmarks, so only its crops can tell the two queries apart."""
    (tmp_path / "town" / "images").mkdir(parents=True)
    (tmp_path / "town" / "gt").mkdir()
    pictures = {"red_1": RED, "red_2": RED, "red_far": RED, "blue_1": BLUE, "blue_2": BLUE, "lawn": GREEN}
    for name, colour in pictures.items():
        Image.new("RGB", (30, 20), colour).save(tmp_path / "town" / "images" / f"{name}.png")
    both = Image.new("RGB", (60, 20), RED)
    both.paste(BLUE, (30, 0, 60, 20))
    both.save(tmp_path / "town" / "images" / "both.png")
    lists = {
        "red_1": {
            "query": "oxc1_both 0.0 0.0 29.5 20.0",
            "good": "red_1",
            "ok": "red_2",
            "junk": "red_far\nboth",
        },
        "blue_1": {"query": "both 31 0 60 20", "good": "blue_1\nblue_2", "ok": "", "junk": "both"},
    }
    for query, grades in lists.items():
        for grade, text in grades.items():
            (tmp_path / "town" / "gt" / f"{query}_{grade}.txt").write_text(text + "\n")
    return tmp_path / "town"


@pytest.fixture
def evaluate(cli, town):
    settings = "--image-size", 16, "--set", "precision=float32", "--retrieval", "--json"
    return lambda *more: cli("eval", "--backbone", "conv4", "--dataset", town, *settings, *more)


def entry(outcome):
    assert outcome[0] == 0, outcome[2]
    return json.loads(outcome[1])["retrieval"][0]


@pytest.mark.parametrize("seed", range(5))
def test_average_precision_is_the_area_under_the_stepwise_curve(seed):
    random = np.random.default_rng(seed)
    similarities, grades = random.random(40), random.choice(["right", "junk", "wrong"], 40)
    ranked = [grade == "right" for grade in grades[(-similarities).argsort()] if grade != "junk"]
    found = np.cumsum(ranked)
    area = np.trapezoid([1, *(found / np.arange(1, len(found) + 1))], [0, *(found / found[-1])])
    assert average_precision(similarities, grades == "right", grades == "junk") == pytest.approx(area)


def test_queries_are_cropped_ok_is_right_and_junk_is_ignored(evaluate, town):
    found = entry(evaluate())
    assert (found["map"], found["queries"], found["images"]) == (100, 2, 7)
    (town / "gt" / "red_1_junk.txt").write_text("both")  # red_far is now wrong, and as near as any
    red = ((0 + 1 / 2) + (1 / 2 + 2 / 3)) / 4
    Image.new("RGB", (30, 20), (240, 0, 0)).save(town / "images" / "red_1.png")
    Image.new("RGB", (30, 20), (230, 0, 0)).save(town / "images" / "red_2.png")
    assert entry(evaluate())["map"] == pytest.approx(100 * (red + 1) / 2, abs=1e-3)


def test_lists_saved_on_windows_and_litter_change_nothing(evaluate, town):
    clean = entry(evaluate())
    for path in list((town / "gt").iterdir()):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b" \r\n\r\n"))
    (town / "gt" / "._red_1_query.txt").write_bytes(b"\0\5")
    assert entry(evaluate()) == clean


def test_an_unlisted_broken_image_is_left_out_and_named(evaluate, town):
    (town / "images" / "broken.jpg").write_bytes(b"no picture")
    found = entry(evaluate())
    assert (found["map"], found["images"], found["unreadable"]) == (100, 7, ["broken"])


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("gt/red_1_ok.txt", None, "red_1_ok.txt is missing"),
        ("gt/red_1_ok.txt", b"red_9", "'red_9'"),
        ("gt/red_1_ok.txt", b"red_far", "both right and junk"),
        ("gt/red_1_ok.txt", "red_2".encode("utf-16"), "not UTF-8"),
        ("gt/blue_1_good.txt", b"", "no good or ok"),
        ("gt/red_1_query.txt", b"both 1 2 3", "must hold one line"),
        ("gt/red_1_query.txt", b"both 9 0 3 20", "is empty"),
        ("gt/red_1_query.txt", b"both 100 100 300 300", "lies outside"),
        ("images/red_2.png", b"no picture", "Cannot read the image"),
        ("images/red_2.jpg", b"", "cannot tell"),
    ],
)
def test_a_faulty_set_is_refused_with_its_cause(evaluate, town, name, content, cause):
    (town / name).unlink() if content is None else (town / name).write_bytes(content)
    status, _, message = evaluate()
    assert status == 1
    assert cause in message

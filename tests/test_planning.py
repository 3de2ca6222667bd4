import subprocess
import sys

import pytest

from fsbench import catalog, runner
from fsbench.errors import UserError
from fsbench.overrides import parse_assignments, stack
from fsbench.planning import plan
from fsbench.spec import Spec, parse


def demo(method="pn", preset="cpu", **settings):
    return plan(method, "demo", preset=preset, settings=settings, gpu=False)


def test_the_paper_preset_is_section_4_1():
    job = demo("vlcl", "paper")
    spec, contrast, sgd = job.spec, job.spec.terms["contrastive"], job.spec.optimizer
    assert (spec.backbone.name, catalog.preset("paper")["image_size"], spec.head.metric) == (
        "wrn28_10",
        80,
        "cosine",
    )
    assert (spec.train.steps, spec.train.tasks, spec.train.ways, spec.train.queries) == (15_000, 4, 5, 4)
    assert (sgd.name, sgd.lr, sgd.momentum, sgd.nesterov, sgd.weight_decay) == ("sgd", 0.1, 0.9, True, 5e-4)
    assert (contrast.weight, contrast.queue, contrast.momentum) == (2, 63_000, 0.999)
    assert (contrast.temperature, contrast.dimensions, contrast.views.lr) == (0.07, 128, 1e-5)
    assert (contrast.views.every, contrast.views.size, contrast.views.judge) == (1, None, "same")
    assert (job.test.shots, job.test.queries, job.test.episodes) == ((1, 5), 16, 10_000)


def test_ids_never_change():
    """Else every stored run would be trained again."""
    values = {"method": "pn", "preset": "cpu", "dataset": "cars", "fingerprint": "0" * 12, "image_size": 48}
    values |= {"store_size": 48, "backbone": {"name": "conv4"}, "head": {"name": "prototypes"}}
    pn = values | {"terms": {"episodic": {}}, "train": {"steps": 100}}
    vlcl = pn | {"method": "vlcl", "terms": {"episodic": {}, "contrastive": {"weight": 2, "views": {}}}}
    assert [parse(Spec, spec).id for spec in (pn, vlcl)] == ["pn-cars-1dbac6bc2486", "vlcl-cars-ec8e706ee22e"]


@pytest.mark.parametrize(
    "setting", [{"seed": 1}, {"beta": 1}, {"precision": "bfloat16"}, {"train.shots": 5}, {"image_size": 20}]
)
def test_what_changes_the_weights_changes_the_id(setting):
    base = {"precision": "float32"}
    assert demo("cl", **base | setting).spec.id != demo("cl", **base).spec.id


@pytest.mark.parametrize(
    "setting", [{"test.ways": 3}, {"runtime.recompute": True}, {"beta": 0.5}, {"seed": 0}]
)
def test_nothing_else_does(setting):
    assert demo("cl", **setting).spec.id == demo("cl").spec.id


def test_a_new_revision_of_a_component_changes_the_id(monkeypatch):
    before = demo().spec
    monkeypatch.setattr(type(before.head), "revision", 99)
    assert demo().spec.id != before.id


@pytest.mark.parametrize("spelling", ["PN+VLCL", "pn+vlcl", "PN + VLCL", "VLCL"])
def test_the_papers_spellings(spelling):
    assert catalog.recipe(spelling).name == "vlcl"


def test_every_recipe_is_found_by_its_own_name_and_title():
    for name, recipe in catalog.recipes().items():
        assert catalog.recipe(name) is catalog.recipe(recipe.title) is recipe


def test_precedence(tmp_path):
    recipe = tmp_path / "mine.toml"
    recipe.write_bytes(
        b'\xef\xbb\xbfextends = "cl"\r\nlr = 0.5\r\nseed = 4\r\ntrain.shots = 2\r\n'
        b"[presets.cpu]\r\nseed = 5\r\ntrain.shots = 3\r\n[presets.paper]\r\nlr = 9\r\n"
    )
    spec = demo(str(recipe), seed=6).spec
    assert (spec.method, spec.optimizer.lr, spec.train.shots, spec.seed) == ("mine", 0.5, 3, 6)
    assert spec.terms["contrastive"].weight == 0.5


def test_changing_a_component_drops_the_old_ones_settings():
    first = {"head": {"name": "a", "scale": 1}, "backbone": {"name": "b", "channels": 2, "dimensions": 3}}
    values = stack(
        [first | {"image_size": 80, "store_size": 84}, {"head": "c", "backbone": "d", "image_size": 9}]
    )
    assert values == {"head": {"name": "c"}, "backbone": {"name": "d", "dimensions": 3}, "image_size": 9}


def test_none_is_an_augmentation_too():
    assert demo(**parse_assignments(["train.augment=none"])).spec.train.augment == "none"


def test_terms_are_added_and_dropped_by_flags():
    flags = parse_assignments(["terms.rotation=true", "terms.contrastive=false"])
    assert list(demo("vlcl", **flags).spec.terms) == ["episodic", "rotation"]
    assert (
        demo("vlcl", **parse_assignments(["terms.contrastive.views=none"])).spec.terms["contrastive"].views
        is None
    )


def test_adding_a_term_that_is_there_keeps_its_settings():
    assert demo("vlcl", **{"terms.contrastive": True}).spec == demo("vlcl").spec
    added = demo(**{"beta": 3, "terms.contrastive": True}).spec
    assert added.terms["contrastive"].weight == 3


def test_words_that_users_type():
    job = demo(**parse_assignments(["optimizer=adam", "test.shots=none", "test.retrieval=true"]))
    assert (job.spec.optimizer.name, job.test.shots) == ("adam", ())


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("mine.toml.txt", 'extends = "pn"', "must end in .toml"),
        ("mine.toml", 'extends =\xa0"pn"', "non-breaking spaces"),
        ("mine.toml", 'extends = "pn"\nbeta = 1', "mine has none"),
        ("mine.toml", 'extends = "pn"\npreset = "cpu"', "give it with --preset"),
    ],
)
def test_a_mistaken_recipe_is_refused(tmp_path, name, text, message):
    (tmp_path / name).write_text(text, encoding="utf-8")
    with pytest.raises(UserError, match=message):
        demo(str(tmp_path / name))


@pytest.mark.parametrize(
    ("method", "settings", "message"),
    [
        ("vcl", {}, "Did you mean vlcl"),
        ("pn", {"train.step": 3}, "Did you mean train.steps"),
        ("cl", {"terms.contrastive.temprature": 1}, "Did you mean terms.contrastive.temperature"),
        ("pn", {"terms.rotate.weight": 1}, "Did you mean rotation"),
        ("pn", {"head": "prototype"}, "Did you mean prototypes"),
        ("pn", {"backbone": "conv-4"}, "Did you mean conv4"),
        ("pn", {"beta": 1}, "pn has none"),
        ("pn", {"lr": 1e39}, "optimizer.lr"),
        ("pn", {"train.tasks": 10**11}, "train.tasks"),
        ("pn", {"lr": -1}, "optimizer.lr = -1"),
        ("pn", {"lr": float("nan")}, "optimizer.lr = nan"),
        ("pn", {"train": 5}, "train = 5"),
        ("pn", {"terms": 5}, "terms = 5"),
        ("pn", {"terms.episodic": 5}, "terms.episodic = 5"),
        ("pn", {"stage": 5, "start_from": "cl"}, "stage"),
        ("pn", {"stage.steps": 5}, "start_from"),
        ("pn", {"fingerprint": "x"}, "not a setting"),
        ("pn", {"train.ways": 41}, "demo train has 40"),
        ("pn", {"test.queries": 36}, "test.queries to 35"),
        ("pn", {"test.split": "train"}, "never scored"),
        ("pn", {"terms.episodic": False}, "no loss term"),
        ("pn", {"backbone.pretrained": True}, "no pretrained weights"),
        ("cl", {"terms.contrastive.queue": 5}, "must hold"),
        ("cl", {"terms.contrastiv": False}, "Did you mean contrastive"),
        ("cl", {"beta": 1, "terms.contrastive": False}, "cl has none"),
        ("cl", {"temperature": 0.2}, r"Did you mean terms.contrastive.temperature\?"),
        ("pn", {"episodes": 100}, "validation.episodes or test.episodes"),
        ("pn", {"tset.ways": 3}, "Did you mean test.ways"),
        ("pn", {"backbone": [1]}, "Bad setting backbone.name"),
        ("pn", {"test.pca": 4}, "retrieval only"),
        ("pn", {"start_from": "cl", "stage.seed": 3}, "not stage.seed"),
        ("pn", {"start_from": "~no-such-user"}, "Unknown run"),
        ("~no-such-user/mine.toml", {}, "Cannot read"),
        ("./pn", {}, "Unknown method"),
        ("pn,cl", {}, "Unknown method"),
        ("pn", {"test.queries": 40}, "test.queries to 35"),
    ],
)
def test_refusals(method, settings, message):
    with pytest.raises(UserError, match=message):
        demo(method, **settings)


@pytest.mark.parametrize("key", ["extends", "start_from"])
def test_a_circle_of_recipes_is_refused(tmp_path, key):
    (tmp_path / "a.toml").write_text(f'{key} = "a.toml"\nhead = "prototypes"\n[terms.episodic]\n')
    with pytest.raises(UserError, match=r"itself|circle"):
        demo(str(tmp_path / "a.toml"))


def test_a_run_starts_from_a_recipes_stage_or_from_another_run(tiny_job):
    staged = tiny_job("pn", {"start_from": "rotation", "stage.train.steps": 2, "train.steps": 0})
    child = runner.execute(staged)
    parent = runner.finished(staged.stage)
    assert (child.spec["parent"], parent.train.steps) == (parent.id, 2)
    assert child.scores == parent.scores
    assert child.trained_on() == parent.trained_on() != set()
    assert tiny_job("pn", {"start_from": parent.id, "train.steps": 0}).spec.id == child.id
    with pytest.raises(UserError, match="keep its backbone"):
        tiny_job("pn", {"start_from": parent.id, "backbone": "resnet12"})


def test_a_parent_that_a_job_would_not_find_is_refused(tiny_job, tmp_path):
    parent = runner.execute(tiny_job())
    with pytest.raises(UserError, match="stage holds"):
        tiny_job("pn", {"start_from": parent.id, "stage.steps": 2})
    moved = parent.folder.rename(tmp_path / "elsewhere")
    with pytest.raises(UserError, match="put it at"):
        tiny_job("pn", {"start_from": str(moved)})


def test_start_from_leads_from_where_it_is_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "shared").mkdir()
    for folder, steps in (tmp_path, 11), (tmp_path / "shared", 22):
        (folder / "first.toml").write_text(f'extends = "pn"\nsteps = {steps}')
    (tmp_path / "shared/base.toml").write_text('extends = "pn"\nstart_from = "first.toml"')
    (tmp_path / "mine.toml").write_text('extends = "shared/base.toml"')
    assert demo("pn", start_from="first.toml").stage.spec.train.steps == 11
    assert demo("mine.toml").stage.spec.train.steps == 22
    assert demo("pn", start_from="PN+CL").stage.spec.method == "cl"


def test_a_flag_for_a_stage_wins_however_the_recipe_spells_it(tmp_path):
    (tmp_path / "mine.toml").write_text(
        'extends = "pn"\nstart_from = "cl"\nstage.train.steps = 1\n[presets.cpu]\nstage.steps = 2'
    )
    assert demo(str(tmp_path / "mine.toml"), **{"stage.train.steps": 3}).stage.spec.train.steps == 3


def test_planning_loads_no_torch():
    script = "import sys, fsbench.runner, fsbench.planning as p\n"
    script += "p.plan('vlcl', 'demo', gpu=False); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert "fsbench.spec" in loaded.split()
    assert not {"torch", "pandas", "timm"} & set(loaded.split())

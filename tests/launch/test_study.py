"""The study's bookkeeping, with no training."""

import random
from contextlib import ExitStack

import pytest
from optuna.trial import TrialState

from fsbench.errors import UserError
from fsbench.launch.search import Range, parse_params, plan_sweep
from fsbench.launch.study import Study
from fsbench.planning import plan


def sweep_of(*params, method="cl", **options):
    return plan_sweep(method, "demo", parse_params(params), preset="smoke", **options)


def run_all(sweep, objective=lambda params: 50.0):
    study = Study(sweep)
    study.refresh()
    while True:
        with study.claim("one/0") as params:
            if params is None:
                return [trial.params for trial in study.trials()]
            study.end(sweep.job(params).spec.id, TrialState.COMPLETE, objective(params))


def test_beta_begins_with_the_papers_grid_and_more_trials_continue_the_same_study():
    assert sweep_of().id == sweep_of("beta", trials=6).id
    assert sweep_of().trials == sweep_of(sampler="grid", trials=6).trials == 4
    betas = [params["beta"] for params in run_all(sweep_of(trials=6))]
    assert betas[:4] == [0.5, 1, 2, 5] and len({*betas}) == 6


def test_a_trial_is_the_run_that_set_would_give():
    sweep = sweep_of("lr=0.01:1:log", "train.queries=2:4", "optimizer.milestones=[0.2,0.4],[0.5]", "beta=1,2")
    for params in run_all(sweep.model_copy(update={"trials": 5})):
        assert isinstance(params["train.queries"], int)
        typed = params | {
            "optimizer.milestones": [0.5] if "0.5" in params["optimizer.milestones"] else [0.2, 0.4]
        }
        job = plan("cl", "demo", preset="smoke", settings=typed)
        assert sweep.job(params) == job
        assert sweep.params_of(job.spec.model_dump(mode="json"), job.spec.id) == params


def test_tpe_exhausts_a_small_space_without_a_repeat():
    tried = run_all(sweep_of("train.queries=1:3", "beta=1,2,2.0", trials=50))
    assert sorted((params["train.queries"], params["beta"]) for params in tried) == [
        (queries, beta) for queries in (1, 2, 3) for beta in (1, 2)
    ]


def test_tpe_closes_in_on_the_highest_value():
    tried = run_all(sweep_of("beta=0:10", trials=20), lambda params: -abs(params["beta"] - 8))
    assert sum(abs(params["beta"] - 8) < 2 for params in tried[10:]) >= 7  # chance gives 4


def test_a_narrow_range_is_not_rounded_away():
    assert Range(low=0.999, high=0.9999).tidy(0.99912345678) == 0.9991235
    assert Range(low=1e-6, high=1, log=True).tidy(1.23456e-6) == 1.23e-6


@pytest.mark.parametrize("database", [False, True])
def test_a_worker_takes_its_own_trial_then_a_new_one_then_a_siblings(database, tmp_path):
    sweep = sweep_of("beta=1,2,3", storage=f"sqlite:///{tmp_path}/study.db" if database else None)

    def claimed(worker):
        with Study(sweep).claim(worker) as params:
            return params and params["beta"]

    assert [claimed("a/0"), claimed("a/1"), claimed("a/1"), claimed("a/0")] == [1, 2, 2, 1]
    assert claimed("a/2") == 3
    with Study(sweep).claim("a/0"), Study(sweep).claim("a/2"):
        assert claimed("a/3") == 2
        with Study(sweep).claim("later/0"):
            assert claimed("a/1") is None
    assert [trial.state for trial in Study(sweep).trials()] == [TrialState.WAITING] * 3


@pytest.mark.parametrize("seed", range(2))
def test_workers_that_come_and_go_finish_each_trial_once(seed):
    sweep, chance, busy, ended = sweep_of(trials=8), random.Random(seed), {}, []
    study = Study(sweep)
    study.refresh()
    while study.remaining():
        worker = f"a/{chance.randrange(3)}"
        if worker not in busy:
            stack = ExitStack()
            if params := stack.enter_context(Study(sweep).claim(worker)):
                assert params not in [held for _, held in busy.values()]
                busy[worker] = stack, params
            continue
        stack, params = busy.pop(worker)
        if chance.random() < 0.6:
            study.end(sweep.job(params).spec.id, TrialState.COMPLETE, chance.random())
            ended.append(params["beta"])
        stack.close()
    assert len(ended) == len({*ended}) == len(study.trials()) == 8


@pytest.mark.parametrize(
    ("params", "options", "message"),
    [
        (["lr"], {}, "Give the values of lr"),
        (["lr=1:0.1"], {}, "from low to high"),
        (["lr=0:1:log"], {}, "above 0"),
        (["lr=0.1:1:0.1"], {}, "Cannot read the range"),
        (["lr=0.1,-1"], {}, "Bad setting optimizer.lr"),
        (["optimizer.momentum=0.5:2"], {}, "Bad setting optimizer.momentum"),
        (["lr=0.1:1"], {"sampler": "grid"}, "needs a list"),
        (["image_size=32:64"], {}, "cannot take a range"),
        (["test.episode_seed=1,2"], {}, "nothing to sweep"),
        (["seed=1,2"], {}, "luck"),
        (["train.shots=1,5"], {}, "cannot be compared"),
        ([], {"settings": {"terms.contrastive.weight": 1}}, "both fixed and swept"),
        ([], {"settings": {"validation.count": 0}}, "chooses by validation accuracy"),
        ([], {"method": "pn"}, "pn has none"),
    ],
)
def test_a_sweep_that_cannot_work_is_refused_at_once(params, options, message):
    with pytest.raises(UserError, match=message):
        sweep_of(*params, **options)


def test_a_bad_database_url():
    with pytest.raises(UserError, match="Cannot open the --storage"):
        Study(sweep_of(storage="study.db"))

"""Chooses a sweep's next parameters, and never those of a run that is a trial already."""

from collections.abc import Sequence
from itertools import chain, repeat

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.samplers import RandomSampler, TPESampler
from optuna.trial import FrozenTrial, TrialState

from fsbench.launch.search import Params, Sweep

_RANDOM_TRIALS = 4  # before TPE has something to model; its default of 10 would be most of a sweep
_TPE_DRAWS, _RANDOM_DRAWS = 10, 10_000


def distributions(sweep: Sweep) -> dict[str, BaseDistribution]:
    ranges: dict[str, BaseDistribution] = {
        key: IntDistribution(int(each.low), int(each.high), each.log)
        if each.whole
        else FloatDistribution(each.low, each.high, each.log)
        for key, each in sweep.ranges.items()
    }
    return ranges | {key: CategoricalDistribution(values) for key, values in sweep.choices.items()}


def untried(sweep: Sweep, trials: Sequence[FrozenTrial], budget: int) -> list[Params]:
    """Those of the sweep's listed parameters that are due."""
    taken = {trial.user_attrs["run"] for trial in trials}
    due = {sweep.job(params).spec.id: params for params in sweep.first[:budget]}
    return [params for run, params in due.items() if run not in taken]


def propose(sweep: Sweep, trials: Sequence[FrozenTrial], budget: int) -> Params | None:
    if listed := untried(sweep, trials, budget):
        return listed[0]
    if len(trials) >= budget or not sweep.samples:
        return None
    # Asked of a copy, a repeat or a death in mid-question leaves no half-made trial in the shared study.
    copy = optuna.create_study(direction="maximize")
    copy.add_trials([_as_running(trial) for trial in trials])
    seed = len(trials)  # with one seed, every worker would draw the same values
    tpe = TPESampler(seed=seed, n_startup_trials=_RANDOM_TRIALS, constant_liar=True)
    taken, space = {trial.user_attrs["run"] for trial in trials}, distributions(sweep)
    for sampler in chain(repeat(tpe, _TPE_DRAWS), repeat(RandomSampler(seed), _RANDOM_DRAWS)):
        copy.sampler = sampler
        params = copy.ask(space).params
        params |= {key: each.tidy(params[key]) for key, each in sweep.ranges.items()}
        if sweep.job(params).spec.id not in taken:
            return params
    return None


def _as_running(trial: FrozenTrial) -> FrozenTrial:
    """`ask` would hand out a waiting trial instead of sampling."""
    if trial.state != TrialState.WAITING:
        return trial
    return optuna.create_trial(
        state=TrialState.RUNNING, params=trial.params, distributions=trial.distributions
    )

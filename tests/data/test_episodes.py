from collections import Counter
from itertools import permutations

import numpy as np
import pytest
from scipy import stats

from fsbench.data.episodes import Sampler, _mix, check_fit
from fsbench.errors import UserError


def random_case(seed):
    rng = np.random.default_rng(seed)
    ways, shots, queries = rng.integers(2, 7), rng.integers(1, 6), rng.integers(1, 9)
    sizes = shots + queries + rng.integers(0, 12, ways + rng.integers(0, 9))
    return np.repeat(np.arange(len(sizes)), sizes), int(ways), int(shots), int(queries)


def assert_sound(episodes, labels, ways, shots, queries):
    for support, query, truth in zip(episodes.support, episodes.query, episodes.query_labels, strict=True):
        assert len({*support, *query}) == ways * (shots + queries)
        classes = labels[support].reshape(ways, shots)
        assert (classes == classes[:, :1]).all()
        assert len(set(classes[:, 0])) == ways
        assert (labels[query] == classes[truth, 0]).all()


@pytest.mark.parametrize("imbalance", [None, 0.1, 2.0])
@pytest.mark.parametrize("seed", range(12))
def test_support_and_query_never_overlap_and_carry_their_labels(seed, imbalance):
    labels, *task = random_case(seed)
    assert_sound(Sampler(labels, seed).sample(range(30), *task, imbalance), labels, *task)


@pytest.mark.parametrize("seed", range(12))
def test_disjoint_tasks_use_no_image_twice_and_go_on_until_too_few_classes_are_left(seed):
    labels, ways, shots, queries = random_case(seed)
    tasks = Sampler(labels, seed).disjoint(ways, shots, queries, most=1000)
    assert_sound(tasks, labels, ways, shots, queries)
    used = np.concatenate([tasks.support.ravel(), tasks.query.ravel()])
    assert len(set(used)) == len(used)
    assert (np.bincount(np.delete(labels, used)) >= shots + queries).sum() < ways


def test_an_episode_depends_on_its_index_and_seed_but_not_on_its_batch():
    labels, *task = random_case(0)
    many = Sampler(labels, 3).sample(range(50), *task)
    assert (Sampler(labels, 3).sample(range(41, 42), *task).query == many.query[41]).all()
    assert (Sampler(labels, 4).sample(range(50), *task).query != many.query).mean() > 0.5


def test_more_shots_keep_the_queries():
    sampler = Sampler(np.repeat(np.arange(8), 30), 0)
    assert (sampler.sample(range(20), 5, 1, 16).query == sampler.sample(range(20), 5, 5, 16).query).all()


def test_every_ordered_draw_is_equally_likely():
    episodes = Sampler(np.repeat(np.arange(4), 4), 0).sample(range(24_000), 3, 1, 2)
    classes, images = episodes.support // 4, np.c_[episodes.query[:, :2], episodes.support[:, 0]] % 4
    for draws in classes, images:
        counts = Counter(map(tuple, draws.tolist()))
        assert stats.chisquare([counts[order] for order in permutations(range(4), 3)]).pvalue > 0.001
    assert (
        stats.chi2_contingency(stats.contingency.crosstab(classes[:, 0], images[:, 0]).count).pvalue > 0.001
    )


def test_imbalanced_shares_follow_the_dirichlet():
    episodes = Sampler(np.repeat(np.arange(6), 200), 0).sample(range(4000), 5, 1, 20, imbalance=2.0)
    shares = (episodes.query_labels == 0).mean(1)
    assert shares.mean() == pytest.approx(stats.beta(2, 8).mean(), abs=0.006)
    assert shares.std() == pytest.approx(stats.beta(2, 8).std(), abs=0.006)


def test_only_the_given_classes_are_drawn():
    labels = np.repeat(np.arange(9), 5)
    episodes = Sampler(labels, 0, np.array([1, 4, 8])).sample(range(40), 2, 1, 2)
    assert set(labels[episodes.query].ravel()) == {1, 4, 8}


def test_the_generator_is_splitmix64():
    published = [6457827717110365317, 3203168211198807973, 9817491932198370423]  # for the seed 1234567
    assert _mix(np.array([1234567], np.uint64), np.arange(3)).tolist() == published


def test_episodes_never_change():
    """Stored scores are paired by the index of their episodes."""
    episodes = Sampler(np.repeat(np.arange(20), 600), 0).sample(range(9999, 10_000), 3, 1, 1)
    assert [*episodes.support[0], *episodes.query[0]] == [5216, 7252, 8889, 4836, 7384, 8851]


def test_refusals_name_the_class_and_the_fix():
    with pytest.raises(UserError, match=r"'wren' in birds test has 12.*test\.queries to 7"):
        check_fit({"owl": 40, "wren": 12}, 2, 5, 16, "birds test", "test.")
    with pytest.raises(UserError, match=r"birds test has 2: lower test\.ways"):
        check_fit({"owl": 40, "wren": 40}, 5, 1, 1, "birds test", "test.")

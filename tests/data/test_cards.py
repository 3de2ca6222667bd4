import hashlib
import subprocess
import sys
from collections import Counter

import pytest

from fsbench.data import ilsvrc
from fsbench.data.cards import SPLITS, cards, positions
from fsbench.data.names import key, name_identities, spellings

# Digests of the sorted "split,class" lines of the lists that each split's authors published.
PUBLISHED = {
    "cars-dn4": "0ec113601a86",
    "cub-dn4": "ad6a94d3dd84",
    "cub-feat": "886ec8b7e303",
    "cub-frn": "2626fe909948",
    "cub-metadataset": "3c25ccb97ebe",
    "cub-retrieval": "e376cea70c66",
    "dogs-su": "d074655dbba5",
    "cars": "e1570492ba2e",
    "cifar-fs": "f74b63c142d0",
    "cub": "85567fbd2bb0",
    "dogs": "8a2ea9b913ec",
    "miniimagenet": "cbfdb38c11f4",
    "omniglot": "3afbb15da5c8",
    "places": "4440f3d59038",
    "plantae": "f52b656705b2",
    "tieredimagenet": "3dec9aab1bbf",
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_split_is_the_published_one(name):
    lines = sorted(f"{split},{label}" for label, split in cards()[name].class_splits().items())
    assert hashlib.sha256("\n".join(lines).encode()).hexdigest()[:12] == PUBLISHED[name]


@pytest.mark.parametrize("name", cards())
def test_a_card_is_consistent(name):
    card = cards()[name]
    assert card.title and card.citation and card.terms
    assert card.obtain or name == "demo"
    assert card.images or card.differences, "nothing would tell a partial copy from the benchmark"
    assert set(card.split) <= set(SPLITS)
    used = Counter(n for ranges in card.split.values() for n in positions(ranges))
    assert set(used.values()) <= {1}, "a class is in two splits"
    known = spellings(card)
    assert all(known[key(label)] == label for label in card.class_names()), "two classes are spelled alike"
    assert all(
        {card.class_splits()[member] for member in members} == {"train"} for members in card.merge.values()
    )


def test_classes_of_different_benchmarks_are_identified_only_where_they_are_the_same():
    def known(name):
        card = cards()[name]
        return set().union(*name_identities(card.class_names(), card, card.classes).values())

    assert len(known("miniimagenet") & known("dogs")) == 13
    assert len(known("tieredimagenet") & known("dogs")) == len(
        {key(name) for name in cards()["dogs"].class_names()} & set(cards()["tieredimagenet"].class_names())
    )
    assert known("cub") == known("cub2010-retrieval")
    assert not known("cars") & known("plantae") and not known("omniglot") & known("cub")


def test_ravis_lists_have_600_images_of_each_class():
    card = cards()["miniimagenet"]
    assert {len(ilsvrc.ranks(card, wnid)) for wnid in card.class_names()} == {600}
    assert ilsvrc.ranks(card, "n01532829")[:3] == [5, 6, 7]


def test_listing_and_opening_import_nothing_heavy():
    code = "import sys, fsbench.data.prepare; print({'numpy', 'PIL', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"

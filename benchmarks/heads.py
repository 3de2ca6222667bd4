"""Compares each head that easyfsl also has with easyfsl's, on a run's test features: answers and speed.

pip install -e '.[bench]'
python benchmarks/heads.py RUN [HEAD ...] [--shots K] [--episodes E]
"""

import argparse
import time
from collections.abc import Callable

import torch
import torch.nn.functional as F
from easyfsl import methods
from easyfsl.datasets import FeaturesDataset
from easyfsl.modules import MultiHeadAttention
from easyfsl.utils import evaluate
from peers import episodes as task_loader
from torch import Tensor, nn

from fsbench import records
from fsbench.data import store
from fsbench.data.batches import Images
from fsbench.data.episodes import Episodes, Sampler
from fsbench.devices import use_device
from fsbench.evaluation.episodic import logits_in_batches, run_episodes
from fsbench.evaluation.features import embed
from fsbench.hardware import processor_name
from fsbench.heads.base import Head
from fsbench.model import load_model
from fsbench.spec import parse_head

WAYS, QUERIES = 5, 16
UNIT = {"feature_normalization": 2}


class PaperPTMAP(methods.PTMAP):
    """easyfsl stops after the power; the paper goes on to normalise and centre."""

    def compute_features(self, images: Tensor) -> Tensor:
        features = F.normalize(super().compute_features(images))
        return F.normalize(features - features.mean(0))


class PlainMatching(methods.MatchingNetworks):
    """Without its LSTMs, which ours does not have."""

    def encode_support_features(self, features: Tensor) -> Tensor:
        return features

    def encode_query_features(self, features: Tensor) -> Tensor:
        return 10 * F.normalize(features)


def feat(head: Head) -> nn.Module:
    head.outward.reset_parameters()  # from zero, which would hide the attention
    width = head.outward.in_features
    attention = MultiHeadAttention(1, width, width, width)
    projections = attention.w_qs, attention.w_ks, attention.w_vs
    for layer, weight in zip(projections, head.inward.weight.chunk(3), strict=True):
        layer.weight.data = weight.data
    attention.fc, attention.layer_norm = head.outward, head.norm
    return methods.FEAT(attention_module=attention)


def relation(head: Head) -> nn.Module:
    weight = torch.cat([head.of_class.weight, head.of_query.weight], 1)
    stacked = nn.Conv2d(weight.shape[1], len(weight), weight.shape[2], padding="same", bias=False)
    stacked.weight.data = weight.data
    module = nn.Sequential(stacked, head.compare)
    return methods.RelationNetworks(feature_dimension=head.of_class.in_channels, relation_module=module)


PEERS: dict[str, Callable[[Head], nn.Module]] = {
    "prototypes": lambda head: methods.PrototypicalNetworks(),
    "simpleshot": lambda head: methods.SimpleShot(feature_centering=head.centre, **UNIT),
    "finetune": lambda head: methods.Finetune(**UNIT),
    "bd-cspn": lambda head: methods.BDCSPN(**UNIT),
    "laplacianshot": lambda head: methods.LaplacianShot(**UNIT),
    "tim": lambda head: methods.TIM(**UNIT),
    "pt-map": lambda head: PaperPTMAP(),
    "matching": lambda head: PlainMatching(feature_dimension=1, support_encoder=head, query_encoder=head),
    "feat": feat,
    "relation": relation,
}
SETTINGS = {"prototypes": {"metric": "euclidean"}}


def peer_answers(peer: nn.Module, features: Tensor, episodes: Episodes) -> Tensor:
    labels = torch.arange(WAYS).repeat_interleave(episodes.support.shape[1] // WAYS)
    answers = []
    for support, query in zip(torch.tensor(episodes.support), torch.tensor(episodes.query), strict=True):
        peer.process_support_set(features.index_select(0, support), labels)
        answers.append(peer(features.index_select(0, query)).argmax(1))
    return torch.stack(answers)


def milliseconds(work: Callable[[int], object], seconds: float = 0.15) -> float:
    """Of processor time for an episode: the best of three calls, each of about `seconds`."""

    def once(episodes: int) -> float:
        start = time.process_time()
        work(episodes)
        return time.process_time() - start

    episodes = 2
    while once(episodes) < seconds / 2:
        episodes *= 2
    return 1000 * min(once(episodes) for _ in range(3)) / episodes


def compare(head: Head, features: Tensor, labels: Tensor, shots: int, count: int) -> list[str]:
    peer, sampler = PEERS[head.settings.name](head).eval(), Sampler(labels.numpy(), 0)
    peer.feature_dimension = features.shape[1]
    episodes = sampler.sample(range(count), WAYS, shots, QUERIES)
    ours = torch.cat(list(logits_in_batches(head, features, episodes))).argmax(-1)
    different = int((ours != peer_answers(peer, features, episodes)).sum())

    dataset = FeaturesDataset(labels.tolist(), features, [])
    loader = task_loader(dataset, WAYS, shots, QUERIES, count=0, workers=0)

    def through_evaluate(episodes: int) -> None:
        loader.batch_sampler.n_tasks = episodes
        evaluate(peer, loader, device="cpu", use_tqdm=False)

    task = {"ways": WAYS, "shots": shots, "queries": QUERIES}
    own = milliseconds(lambda episodes: run_episodes(head, features, sampler, **task, episodes=episodes), 0.3)
    whole = milliseconds(through_evaluate)
    bare = milliseconds(
        lambda episodes: peer_answers(peer, features, sampler.sample(range(episodes), **task))
    )
    return [f"{different} of {ours.numel():,}", f"{own:.3g}", f"{whole / own:.1f}×", f"{bare / own:.1f}×"]


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("run")
    parser.add_argument("heads", nargs="*", default=list(PEERS))
    parser.add_argument("--shots", type=int, default=5)
    parser.add_argument("--episodes", type=int, default=100, help="on which the answers are compared")
    options = parser.parse_args()
    torch.set_num_threads(1)  # easyfsl's operations are too small to gain from more
    device, model = use_device("cpu"), load_model(records.find_run(options.run))
    data = store.load(model.spec.dataset, model.spec.fingerprint)
    test, train = (data.split(name, model.spec.store_size) for name in ("test", "train"))
    maps = embed(model.encoder, Images(test.images, device), "maps")
    inputs = {"maps": maps, "vectors": model.encoder.pool(maps)}

    print(f"{processor_name()}, one thread; {WAYS}-way {options.shots}-shot; {model.encoder.dimensions}-d\n")
    print("| Head | Different answers | Ours, ms an episode | Against `evaluate` | Against a bare loop |")
    print("|---|---|---|---|---|")
    for name in options.heads:
        torch.manual_seed(0)
        head = parse_head({"name": name} | SETTINGS.get(name, {})).build(model.encoder.shape).eval()
        if head.settings.calibrated:
            head.calibrate(embed(model.encoder, Images(train.images, device)))
        cells = compare(
            head, inputs[head.settings.input], torch.tensor(test.labels), options.shots, options.episodes
        )
        print("|", " | ".join([f"`{name}`", *cells]), "|", flush=True)


if __name__ == "__main__":
    main()

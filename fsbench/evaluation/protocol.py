"""Which episodes and queries a test means, and which of them a record already has. It needs no torch."""

from collections.abc import Collection
from typing import Any

import numpy as np

from fsbench.data.episodes import check_fit
from fsbench.data.store import Dataset
from fsbench.errors import UserError
from fsbench.files import digest
from fsbench.records import Record, Score
from fsbench.settings.run import Protocol


class Test:
    """A protocol on a dataset, without the classes that the model was trained on."""

    __test__ = False  # not for pytest

    def __init__(self, data: Dataset, protocol: Protocol, trained_on: Collection[str] = ()) -> None:
        self.data, self.protocol, trained_on = data, protocol, set(trained_on)
        sizes, identities = data.counts(protocol.split), data.identities(protocol.split)
        self.excluded = [name for name in sizes if identities[name] & trained_on]
        self.sizes = {name: size for name, size in sizes.items() if not identities[name] & trained_on}
        self.labels = np.repeat(np.arange(len(sizes)), list(sizes.values()))
        self.classes = np.flatnonzero([name in self.sizes for name in sizes])
        where = f"{data.name} {protocol.split}"
        if self.excluded:
            where += f", without the {len(self.excluded)} classes that the run was trained on,"
        for shots in sorted(protocol.shots, reverse=True):  # so that the advice suits them all
            check_fit(self.sizes, protocol.ways, shots, protocol.queries, where, "test.")
        if protocol.retrieval and sum(size > 1 for size in self.sizes.values()) < 2:
            raise UserError(f"Retrieval needs two classes of two or more images, which {where} lacks.")
        if protocol.pca and not protocol.retrieval:
            raise UserError("test.pca applies to retrieval only. Add --set test.retrieval=true.")
        if protocol.pca and (images := sum(data.counts("train").values())) <= protocol.pca:
            raise UserError(
                f"test.pca is fitted on the training split, and the {images} images of {data.name} train "
                f"are too few for {protocol.pca} components."
            )

    def episodes_id(self, shots: int) -> str:
        protocol = self.protocol.model_dump(exclude={"shots", "retrieval", "pca"}, exclude_defaults=True)
        return digest([self.data.fingerprint, self.excluded, shots, protocol])

    def scores_in(self, record: Record) -> list[Score]:
        """Those of the record's scores that this test asks for."""
        by_id = {score.episodes_id: score for score in record.scores}
        return [by_id[key] for key in map(self.episodes_id, self.protocol.shots) if key in by_id]

    def missing_shots(self, record: Record) -> list[int]:
        return sorted({*self.protocol.shots} - {score.shots for score in self.scores_in(record)})

    @property
    def retrieval_id(self) -> str:
        return digest([self.data.fingerprint, self.excluded, self.protocol.split])

    def retrieval_in(self, record: Record) -> list[dict[str, Any]]:
        """Those of the record's retrieval scores that this test asks for: one or none."""
        wanted = self.protocol.retrieval and (self.retrieval_id, self.protocol.pca)
        return [entry for entry in record.retrieval if (entry["retrieval_id"], entry["pca"]) == wanted]

    def misses_retrieval(self, record: Record) -> bool:
        return self.protocol.retrieval and not self.retrieval_in(record)

    def is_done(self, record: Record) -> bool:
        return not (self.missing_shots(record) or self.misses_retrieval(record))


def describe_retrieval(entry: dict[str, Any]) -> str:
    """An entry of `Record.retrieval` in one line."""
    space = f"{entry['dimensions']}-d{' by PCA' * bool(entry['pca'])}"
    line = f"{entry['dataset']} {entry['split']}, retrieval at {space}: "
    if entry["kind"] == "objects":
        line += f"mAP {entry['map']:.2f} over {entry['queries']} queries"
        return line + f", without {len(entry['unreadable'])} unreadable images" * bool(entry["unreadable"])
    line += f"R@1 {entry['recall@1']:.2f} ± {entry['ci95']:.2f}, "
    line += "".join(f"R@{k} {entry[f'recall@{k}']:.2f}, " for k in (2, 4, 8))
    line += f"NMI {entry['nmi']:.2f}, mAP {entry['map']:.2f}"
    return line + f", without {len(entry['excluded'])} classes seen in training" * bool(entry["excluded"])

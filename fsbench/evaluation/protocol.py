"""Which episodes a test means, and which of them a record already has. It needs no torch."""

from collections.abc import Collection

import numpy as np

from fsbench.data.episodes import check_fit
from fsbench.data.store import Dataset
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
        for shots in protocol.shots:
            check_fit(self.sizes, protocol.ways, shots, protocol.queries, where, "test.")

    def episodes_id(self, shots: int) -> str:
        protocol = self.protocol.model_dump(exclude={"shots", "retrieval"}, exclude_defaults=True)
        return digest([self.data.fingerprint, self.excluded, shots, protocol])

    def scores_in(self, record: Record) -> list[Score]:
        """Those of the record's scores that this test asks for."""
        by_id = {score.episodes_id: score for score in record.scores}
        return [by_id[key] for key in map(self.episodes_id, self.protocol.shots) if key in by_id]

    def missing_shots(self, record: Record) -> list[int]:
        return sorted({*self.protocol.shots} - {score.shots for score in self.scores_in(record)})

    def is_done(self, record: Record) -> bool:
        return not self.missing_shots(record)

"""What one job does: a run, then the evaluations that need its weights."""

from typing import Any

from fsbench import evaluator, runner
from fsbench.data import store
from fsbench.evaluation.protocol import Test
from fsbench.files import digest
from fsbench.observer import Observer
from fsbench.records import Record
from fsbench.settings.base import Settings
from fsbench.spec import Job


class Evaluation(Settings):
    dataset: str
    fingerprint: str
    settings: dict[str, Any]

    def arguments(self) -> dict[str, Any]:
        return {"dataset": store.load(self.dataset, self.fingerprint), "settings": self.settings}


class Task(Settings):
    job: Job
    label: str  # what tells it from the others of its grid
    evaluations: tuple[Evaluation, ...] = ()

    @property
    def id(self) -> str:
        return self.job.spec.id

    @property
    def key(self) -> str:
        """Equal for tasks that would write the same records."""
        return digest([self.id, self.job.test.model_dump(), [each.model_dump() for each in self.evaluations]])

    def is_done(self) -> bool:
        record = runner.finished(self.job)
        return record is not None and all(
            evaluator.finished(record.folder, **each.arguments()) for each in self.evaluations
        )

    def perform(self, observer: Observer | None = None) -> Record:
        record = runner.execute(self.job, observer)
        for each in self.evaluations:
            evaluator.evaluate(record.folder, **each.arguments())
        return record

    def shown(self, record: Record) -> Record:
        """The record with only the scores of this task's protocol: it may hold others too."""
        data = store.load(self.job.spec.dataset, self.job.spec.fingerprint)
        return evaluator.asked(record, Test(data, self.job.test, record.trained_on()))

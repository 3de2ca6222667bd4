"""How a run tells others of its progress, and how they stop it."""

from fsbench.records import Choice, Record


class Stopped(Exception):  # noqa: N818 (it is no error)
    """An observer asked the run to stop. It has checkpointed, and the same job resumes it."""


class Observer:
    def waiting(self, run_id: str) -> None:
        """Another process has this run. This one goes on when that one ends."""

    def started(self, record: Record, step: int) -> None:
        """Training begins, or resumes after `step` steps."""

    def progressed(self, step: int, logged: dict[str, float]) -> None:
        """A few times a second, with the latest value of each curve."""

    def validated(self, score: Choice) -> None:
        """The weights of `score.step` have been scored on the validation classes."""

    def scoring(self) -> None:
        """Training is over, and the test begins."""

    def should_stop(self) -> bool:
        """Asked after every step."""
        return False

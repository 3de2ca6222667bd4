"""What all settings share, and how a head, loss term or backbone declares itself."""

import pkgutil
from typing import Any, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, NonNegativeFloat, PositiveInt


class Settings(BaseModel):
    """A frozen group of settings.

    A value at its default is left out of a run's id, so that adding a setting renames no run. A default
    therefore never changes: presets and recipes are where better values go.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


class Component(Settings):
    """The settings of a head, term or backbone. A subclass that sets `key` is known by that name."""

    key: ClassVar[str]
    implementation: ClassVar[str | type]  # the nn.Module, or "module:Class" so that torch loads late
    revision: ClassVar[int] = 0  # raise it when the maths changes: older runs then no longer count as done

    def build(self, *arguments: Any) -> Any:
        target = self.implementation
        return (pkgutil.resolve_name(target) if isinstance(target, str) else target)(self, *arguments)


class BackboneSettings(Component):
    name: str
    pooling: Literal["average", "flatten", "max", "unit-average"] = "average"
    dimensions: PositiveInt | None = None  # a linear layer to this many, after pooling
    pretrained: bool = False


class HeadSettings(Component):
    input: ClassVar[Literal["vectors", "maps", "images"]] = "vectors"
    transductive: ClassVar[bool] = False  # a prediction may depend on the other queries
    needs_training: ClassVar[bool] = False  # its weights are useless on another run's features
    calibrated: ClassVar[bool] = False  # `calibrate` gets the training split's features before it is scored

    name: str


class TermSettings(Component):
    uses_episodes: ClassVar[bool] = True  # if no term does, the training classes need not fit an episode

    weight: NonNegativeFloat = 1.0

    def check(self, spec: Any) -> None:
        """Raise UserError if this term cannot work with the rest of the Spec."""

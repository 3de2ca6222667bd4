"""All that a plug-in needs to import. docs/extending.md shows how."""

from fsbench.backbones.base import Backbone
from fsbench.backbones.encoder import FeatureShape
from fsbench.heads.base import Head, class_means
from fsbench.objectives.base import Context, Step, Term
from fsbench.settings.base import BackboneSettings, HeadSettings, TermSettings

__all__ = [
    "Backbone",
    "BackboneSettings",
    "Context",
    "FeatureShape",
    "Head",
    "HeadSettings",
    "Step",
    "Term",
    "TermSettings",
    "class_means",
]

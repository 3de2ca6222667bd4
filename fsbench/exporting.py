"""Writes an encoder, with its preprocessing, in files that run without fsbench."""

import json
import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram

from fsbench import __version__
from fsbench.errors import UserError, unknown
from fsbench.files import replacing, slug
from fsbench.subject import Subject

FORMAT = 1  # of encoder.json
FORMATS = ("pt2", "onnx")
TOLERANCE = 1e-3  # of the largest feature
_CHECKED_SIZES = ((1, 37, 53), (3, 301, 210))  # images, height, width: none is that of the trace

log = logging.getLogger(__name__)


class ImageEncoder(nn.Module):
    """RGB images from 0 to 1, [n, 3, any height, any width], to float32 features [n, dimensions]."""

    def __init__(self, subject: Subject) -> None:
        super().__init__()
        self.side, self.invert = subject.side, subject.invert
        self.encoder = subject.load()[0].encoder
        self.encoder.precision = "float32"
        self.dimensions = self.encoder.dimensions
        self.eval()

    def forward(self, images: Tensor) -> Tensor:
        # Antialiased bicubic is Pillow's filter, with which a store is made.
        stored = F.interpolate(images, (self.side, self.side), mode="bicubic", antialias=True).clamp(0, 1)
        return self.encoder(1 - stored if self.invert else stored)


def export(
    subject: Subject, folder: Path | None = None, formats: Sequence[str] = ()
) -> dict[Path, float | None]:
    """The files written, each model with its largest relative difference from the original."""
    formats = _available(list(formats))
    name = subject.run.id if subject.run else slug(subject.spec.backbone.name)
    folder = (folder or Path("exported", name)).expanduser()
    original = ImageEncoder(subject).requires_grad_(False)
    generator = torch.Generator().manual_seed(0)
    samples = [torch.rand(count, 3, *size, generator=generator) for count, *size in _CHECKED_SIZES]
    expected = [original(images) for images in samples]

    written: dict[Path, float | None] = {}
    with ExitStack() as files, _quiet():  # no file is replaced unless all pass
        try:
            free = {0: Dim.DYNAMIC, 2: Dim.DYNAMIC, 3: Dim.DYNAMIC}
            program = torch.export.export(original, (torch.zeros(2, 3, 97, 131),), dynamic_shapes=(free,))
        except Exception as error:  # a plug-in or timm model can fail to trace in many ways
            raise UserError(f"torch.export cannot trace {subject.spec.backbone.name}: {error}") from error
        _forget_sources(program)
        for name in formats:
            scratch = files.enter_context(replacing(path := folder / f"encoder.{name}"))
            reloaded = (_write_pt2 if name == "pt2" else _write_onnx)(program, scratch)
            gaps = [_gap(reloaded(images), truth) for images, truth in zip(samples, expected, strict=True)]
            if not all(gap <= TOLERANCE for gap in gaps):
                raise UserError(
                    f"The {name} export differs from the original by {max(gaps):.1e}. Nothing was written."
                )
            written[path] = max(gaps)
        notes = json.dumps(_describe(subject, original), indent=1)
        files.enter_context(replacing(path := folder / "encoder.json")).write_text(notes + "\n")
    return written | {path: None}


def _available(formats: Sequence[str]) -> Sequence[str]:
    for name in set(formats) - set(FORMATS):
        raise unknown("format", name, FORMATS)
    if formats == ["pt2"] or all(map(find_spec, ("onnx", "onnxruntime", "onnxscript"))):
        return list(dict.fromkeys(formats or FORMATS))
    advice = "ONNX needs more packages: pip install 'fsbench[onnx]'"
    if "onnx" in formats:
        raise UserError(advice)
    log.warning("Writing only torch.export's format. %s", advice)
    return ["pt2"]


def _forget_sources(program: ExportedProgram) -> None:
    """These files are for sharing, and stack traces name the user's folders."""
    for module in program.graph_module.modules():
        for node in module.graph.nodes if isinstance(module, torch.fx.GraphModule) else ():
            node.meta.pop("stack_trace", None)


def _write_pt2(program: ExportedProgram, path: Path) -> Callable[[Tensor], Tensor]:
    torch.export.save(program, path)
    return torch.export.load(path).module()


def _write_onnx(program: ExportedProgram, path: Path) -> Callable[[Tensor], Tensor]:
    import onnxruntime

    names = {"input_names": ["images"], "output_names": ["features"]}
    try:
        torch.onnx.export(program, f=path, external_data=False, verbose=False, **names)  # type: ignore[arg-type]
    except torch.onnx.OnnxExporterError as error:
        raise UserError(f"ONNX cannot express this backbone; --format pt2 can. {error}") from error
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return lambda images: torch.from_numpy(session.run(None, {"images": images.numpy()})[0])


def _gap(found: Tensor, expected: Tensor) -> float:
    return float((found - expected).abs().max() / expected.abs().max().clamp(min=1e-12))


def _describe(subject: Subject, original: ImageEncoder) -> dict[str, object]:
    encoder = original.encoder
    return {
        "format": FORMAT,
        "fsbench": __version__,
        "run": subject.run.id if subject.run else None,
        "backbone": subject.spec.backbone.name,
        "input": "images: float32 RGB from 0 to 1, [n, 3, height, width], of any size",
        "output": f"features: float32, [n, {original.dimensions}]",
        "dimensions": original.dimensions,
        "built_in": {
            "bicubic_to": original.side,
            "invert": original.invert,
            "bilinear_to": encoder.image_size,
            "mean": list(encoder.backbone.mean),
            "std": list(encoder.backbone.std),
        },
        "head": subject.head.model_dump(mode="json"),
    }


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporters warn of their own internals, which no user can mend."""
    disabled = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(disabled)

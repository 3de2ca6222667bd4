"""From the bytes of an image file to the square of pixels that a store holds."""

from io import BytesIO

import numpy as np
from PIL import Image, ImageOps

Box = tuple[float, float, float, float]  # left, top, right, bottom

SUFFIXES = (
    ".jpg",
    ".jpeg",
    ".jpe",
    ".jfif",
    ".png",
    ".webp",
    ".bmp",
    ".gif",
    ".tif",
    ".tiff",
    ".ppm",
    ".pgm",
)


def encode(pixels: np.ndarray) -> bytes:
    """uint8 [height, width, 3] as a PPM file: lossless, and the same bytes on every machine."""
    return b"P6 %d %d 255\n" % (pixels.shape[1], pixels.shape[0]) + pixels.tobytes()


def dimensions(content: bytes) -> tuple[int, int]:
    return Image.open(BytesIO(content)).size


def decode(content: bytes, side: int, box: Box | None = None) -> np.ndarray:
    """The picture as a viewer shows it, squashed to uint8 [side, side, 3]."""
    image = Image.open(BytesIO(content))
    if box is None:
        image.draft(None, (2 * side, 2 * side))
    ImageOps.exif_transpose(image, in_place=True)
    picture = image.crop(box) if box else image
    return np.asarray(picture.convert("RGB").resize((side, side), Image.Resampling.BICUBIC))

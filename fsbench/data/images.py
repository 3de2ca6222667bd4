"""From the bytes of an image file to the square of pixels that a store holds."""

import os
import warnings
from functools import lru_cache
from io import BytesIO
from pathlib import Path

import numpy as np
import simplejpeg
from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError

from fsbench.errors import UserError

Box = tuple[float, float, float, float]  # left, top, right, bottom

# Pillow cannot decode HEIC. It is listed so that a phone's photos are refused by name, not passed over.
SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".avif", ".jp2"),
    *(".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm", ".pbm", ".heic", ".heif"),
)
MAX_MEGAPIXELS = 150
MAX_MEGABYTES = 500

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # MAX_MEGAPIXELS is the limit


class UnreadableError(Exception):
    """Why a file gives no picture."""


def load(path: Path, side: int) -> np.ndarray:
    """A user's image file, exactly as a store would hold it: uint8 [side, side, 3]."""
    try:
        return decode(read_bytes(str(path)), side)
    except UnreadableError as reason:
        raise UserError(f"Cannot read the image {path}: {reason}.") from None


def read_bytes(path: str) -> bytes:
    try:
        # A file object costs more than reading a small image. Non-blocking, should it be a pipe.
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            if (size := os.fstat(descriptor).st_size) > MAX_MEGABYTES * 10**6:
                raise UnreadableError(f"it is over the limit of {MAX_MEGABYTES} MB")
            return os.read(descriptor, size)
        finally:
            os.close(descriptor)
    except OSError as error:
        raise UnreadableError(str(error.strerror).lower()) from None


def encode(pixels: np.ndarray) -> bytes:
    """uint8 [height, width, 3] as a PPM file: lossless, and the same bytes on every machine."""
    return b"P6 %d %d 255\n" % (pixels.shape[1], pixels.shape[0]) + pixels.tobytes()


def dimensions(content: bytes) -> tuple[int, int] | None:
    try:
        return opened(content).size
    except Exception:  # decoding will say what is wrong
        return None


def decode(content: bytes, side: int, box: Box | None = None) -> np.ndarray:
    """The picture as a viewer shows it, squashed to uint8 [side, side, 3]."""
    try:
        if box is None and (pixels := small_plain_jpeg(content, side)) is not None:
            if pixels.shape[:2] == (side, side):
                return pixels
            image = Image.fromarray(pixels)
        else:
            image = opened(content)
            if box is None:
                image.draft(None, (2 * side, 2 * side))  # JPEG shrinks as it decodes; twice keeps it sharp
            ImageOps.exif_transpose(image, in_place=True)
            image = as_shown(image if box is None else cropped(image, box))
        return np.asarray(image.resize((side, side), Image.Resampling.BICUBIC))
    except UnidentifiedImageError:
        if content[4:10] in (b"ftyphe", b"ftypmi"):
            raise UnreadableError("it is HEIC, which must be converted to JPEG or PNG") from None
        raise UnreadableError("it is not an image" if content else "it is empty") from None
    except Exception as error:  # a damaged file can make a decoder raise almost anything
        raise UnreadableError(str(error).rstrip(".")) from None


def small_plain_jpeg(content: bytes, side: int) -> np.ndarray | None:
    """Pillow's pixels at a third of its cost, for a JPEG that needs no further treatment."""
    if not content.startswith(b"\xff\xd8") or b"\xff\xe1" in content or b"\xff\xe2" in content:
        return None  # those segments hold orientation and colour profile
    try:
        height, width, colours, _ = simplejpeg.decode_jpeg_header(content)
        small = min(height, width) < 4 * side and height * width < 10**6
        return simplejpeg.decode_jpeg(content) if small and colours in ("YCbCr", "Gray") else None
    except ValueError:  # Pillow forgives more, as viewers do
        return None


def opened(content: bytes) -> Image.Image:
    image = Image.open(BytesIO(content))
    if image.format == "EPS":  # loading it would run Ghostscript
        raise UnidentifiedImageError
    if image.width * image.height > MAX_MEGAPIXELS * 10**6:
        raise ValueError(
            f"its {image.width} × {image.height} pixels are over the limit of {MAX_MEGAPIXELS} million"
        )
    return image


def cropped(image: Image.Image, box: Box) -> Image.Image:
    left, top, right, bottom = box
    inside = (max(left, 0), max(top, 0), min(right, image.width), min(bottom, image.height))
    if inside[2] - inside[0] < (right - left) / 2 or inside[3] - inside[1] < (bottom - top) / 2:
        raise ValueError("its bounding box lies outside it, so it must have been resized or cropped already")
    return image.crop(inside)


def as_shown(image: Image.Image) -> Image.Image:
    """8-bit sRGB, with white behind any transparency."""
    profile = image.info.get("icc_profile")
    if image.mode.startswith(("I", "F")):  # converting would clip these, not scale them
        white = 1 if image.mode == "F" else 65535
        image = Image.fromarray((np.asarray(image).clip(0, white) * (255 / white)).round().astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    if image.mode not in ("RGB", "CMYK"):
        image = image.convert("RGB")
    if profile and (transform := to_srgb(profile, image.mode)):
        return transform.apply(image)
    return image if image.mode == "RGB" else image.convert("RGB")


@lru_cache(maxsize=32)
def to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        source = ImageCms.ImageCmsProfile(BytesIO(profile))
        if "sRGB" in ImageCms.getProfileDescription(source):
            return None
        # Without its cache a transform may be shared by threads.
        return ImageCms.buildTransform(
            source, ImageCms.createProfile("sRGB"), mode, "RGB", flags=ImageCms.Flags.NOCACHE
        )
    except (
        OSError,
        ImageCms.PyCMSError,
    ):  # viewers ignore a profile that is broken or of another colour space
        return None

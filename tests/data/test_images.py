import struct
import zlib
from io import BytesIO

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageCms

from fsbench.data.images import UnreadableError, decode, load
from fsbench.errors import UserError

RED, BLUE, WHITE = (200, 30, 30), (30, 30, 200), (255, 255, 255)


def saved(image, kind, **options):
    image.save(file := BytesIO(), kind, **options)
    return file.getvalue()


def halves(left, right, mode="RGB"):
    image = Image.new(mode, (32, 32), right)
    image.paste(Image.new(mode, (16, 32), left))
    return image


def palette(**info):
    image = halves(0, 1, "P")
    image.putpalette(RED + BLUE)
    return saved(image, "PNG", **info)


def turned(kind):
    """Stored lying on its left side, with the tag that tells a viewer to turn it clockwise."""
    exif = Image.Exif()
    exif[0x0112] = 6
    return saved(halves(RED, BLUE).rotate(90), kind, exif=exif)


def swapped_primaries():
    """A profile under which the red channel means blue, and the blue one red."""
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    profile = profile.replace(b"rXYZ", b"swap").replace(b"bXYZ", b"rXYZ").replace(b"swap", b"bXYZ")
    return profile.replace("sRGB".encode("utf-16-be"), "Swap".encode("utf-16-be"))


FILES = {
    "jpeg": (saved(halves(RED, BLUE), "JPEG", quality=95), RED, BLUE),
    "progressive": (saved(halves(RED, BLUE), "JPEG", quality=95, progressive=True), RED, BLUE),
    "gray jpeg": (saved(halves(60, 180, "L"), "JPEG"), 60, 180),
    "cmyk": (saved(halves(RED, BLUE).convert("CMYK"), "JPEG", quality=95), RED, BLUE),
    "palette": (palette(), RED, BLUE),
    "palette with a clear colour": (palette(transparency=1), RED, WHITE),
    "alpha": (saved(halves((*RED, 255), (0, 0, 0, 0), "RGBA"), "PNG"), RED, WHITE),
    "gray alpha": (saved(halves((0, 128), (0, 0), "LA"), "PNG"), 127, 255),
    "one bit": (saved(halves(0, 1, "1"), "PNG"), 0, 255),
    "16-bit png": (saved(halves(60 * 257, 180 * 257, "I;16"), "PNG"), 60, 180),
    "16-bit tiff": (saved(halves(60 * 257, 180 * 257, "I;16"), "TIFF"), 60, 180),
    "float tiff": (saved(halves(0.2, 0.8, "F"), "TIFF"), 51, 204),
    "webp": (saved(halves(RED, BLUE), "WEBP", lossless=True), RED, BLUE),
    "animated gif": (
        saved(halves(RED, BLUE), "GIF", save_all=True, append_images=[halves(BLUE, RED)]),
        RED,
        BLUE,
    ),
    **{f"turned {kind}": (turned(kind), RED, BLUE) for kind in ("JPEG", "PNG", "TIFF", "WEBP")},
    "profile": (saved(halves(BLUE, RED), "JPEG", quality=95, icc_profile=swapped_primaries()), RED, BLUE),
    "broken profile": (saved(halves(RED, BLUE), "PNG", icc_profile=b"nonsense"), RED, BLUE),
}


@pytest.mark.parametrize("kind", FILES)
def test_a_file_gives_the_picture_that_a_viewer_shows(kind):
    content, left, right = FILES[kind]
    pixels = decode(content, 16)
    assert pixels.shape == (16, 16, 3) and pixels.dtype == np.uint8
    np.testing.assert_allclose(pixels[:, :4].astype(int), np.broadcast_to(left, (16, 4, 3)), atol=8)
    np.testing.assert_allclose(pixels[:, -4:].astype(int), np.broadcast_to(right, (16, 4, 3)), atol=8)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.integers(1, 63), st.integers(1, 90), st.sampled_from([0, 1, 2]), st.sampled_from(["RGB", "L"]))
def test_the_fast_jpeg_path_gives_pillows_pixels(height, width, subsampling, mode):
    noise = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    content = saved(Image.fromarray(noise).convert(mode), "JPEG", subsampling=subsampling)
    plain = Image.open(BytesIO(content)).convert("RGB").resize((16, 16), Image.Resampling.BICUBIC)
    np.testing.assert_array_equal(decode(content, 16), plain)


def test_shrinking_a_large_jpeg_while_decoding_changes_little(pixels):
    content = saved(Image.fromarray(pixels("scene", side=40)).resize((800, 700)), "JPEG", quality=95)
    plain = Image.open(BytesIO(content)).resize((84, 84), Image.Resampling.BICUBIC)
    assert np.abs(decode(content, 84) - np.asarray(plain, int)).mean() < 2


def huge_png():
    chunk = b"IHDR" + struct.pack(">IIBBBBB", 13_000, 13_000, 8, 2, 0, 0, 0)
    small = saved(halves(RED, BLUE), "PNG")
    return small[:12] + chunk + struct.pack(">I", zlib.crc32(chunk)) + small[33:]


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "empty"),
        (b"<html>Not found</html>", "not an image"),
        (FILES["jpeg"][0][:-30], "truncated"),
        (b"\0\0\0\x18ftypheic" + bytes(40), "HEIC"),
        (huge_png(), "limit of 150 million"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_a_bad_file_is_refused_with_its_reason(content, reason):
    with pytest.raises(UnreadableError, match=reason):
        decode(content, 16)


def test_an_oversized_file_is_refused_unread(tmp_path):
    with (tmp_path / "big.jpg").open("wb") as file:
        file.truncate(501 * 10**6)
    with pytest.raises(UserError, match=r"big\.jpg.*limit of 500 MB"):
        load(tmp_path / "big.jpg", 16)


def test_a_box_may_overrun_the_image_but_not_miss_it():
    content = saved(halves(RED, BLUE), "PNG")
    assert (decode(content, 8, (16, 0, 36, 34)) == BLUE).all()
    with pytest.raises(UnreadableError, match="resized"):
        decode(content, 8, (20, 20, 300, 300))

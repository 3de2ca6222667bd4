"""Small generated images and trees, and a data folder of each test's own."""

import zlib
from io import BytesIO

import numpy as np
import pytest
from PIL import Image


@pytest.fixture
def stores(tmp_path, monkeypatch):
    monkeypatch.setenv("FSBENCH_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("FSBENCH_OFFLINE", "1")
    return tmp_path / "data" / "stores"


@pytest.fixture(scope="session")
def pixels():
    """pixels("cat", 3) is always the same noise, unlike that of any other name."""

    def make(*name, side=8):
        return np.random.default_rng(zlib.crc32(ascii(name).encode())).integers(
            0, 256, (side, side, 3), np.uint8
        )

    return make


@pytest.fixture(scope="session")
def png(pixels):
    def make(*name, side=8):
        Image.fromarray(pixels(*name, side=side)).save(file := BytesIO(), "PNG")
        return file.getvalue()

    return make


@pytest.fixture
def write(tmp_path):
    """write({"a/b.txt": text or bytes}) makes those files in a folder, and returns it."""

    def make(files, folder="photos"):
        for name, content in files.items():
            (path := tmp_path / folder / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / folder

    return make


@pytest.fixture
def class_folders(write, png):
    def make(classes=("cat", "dog", "owl"), images=2, folder="photos"):
        return write({f"{name}/{n}.png": png(name, n) for name in classes for n in range(images)}, folder)

    return make

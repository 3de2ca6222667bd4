import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import fsbench
from fsbench import exporting, runner
from fsbench.data import images
from fsbench.errors import UserError
from fsbench.model import load_model

MANUAL = (Path(__file__).parents[1] / "docs/predict.md").read_text()
BARE = {"backbone": "conv4", "settings": {"image_size": 16}}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_manuals_example_gives_a_runs_features_without_fsbench(tiny_job, cli):
    pytest.importorskip("onnxruntime")
    run = runner.execute(tiny_job("pn", {"image_size": 16, "store_size": 24}))
    run.dataset.invert = True
    run.write()
    status, out, err = cli("export", run.id, "--output", "birds-encoder")
    assert (status, err, out.count("matches the original")) == (0, "", 2)

    Image.fromarray(fsbench.images("demo").images[0]).resize((90, 70)).save("photo.jpg")
    (example,) = re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)
    script = (
        f"import sys; sys.modules['fsbench'] = None\n{example}\nnp.save('both', [by_torch.numpy(), by_onnx])"
    )
    subprocess.run([sys.executable, "-c", script], check=True)

    stored = torch.tensor(~images.load(Path("photo.jpg"), 24)).permute(2, 0, 1)[None] / 255
    expected = load_model(run).encoder(stored).detach().numpy()
    for found in np.load("both.npy"):
        np.testing.assert_allclose(found, expected, atol=0.01 * expected.max())  # the store rounds to 8 bits
    for path in Path("birds-encoder").iterdir():
        assert bytes(Path(fsbench.__file__).parent) not in path.read_bytes()
    notes = json.loads(Path("birds-encoder/encoder.json").read_text())
    assert (notes["run"], notes["dimensions"]) == (run.id, expected.shape[1])


def test_a_transformer_is_exported_for_any_batch_and_size():
    options = {"backbone": "test_vit", "settings": {"backbone.pretrained": False, "image_size": 40}}
    written = fsbench.export(formats="pt2", **options)
    assert written == [Path("exported/test-vit/encoder.pt2"), Path("exported/test-vit/encoder.json")]
    for shape in (1, 3, 40, 40), (5, 3, 19, 333):
        batch = torch.rand(shape)
        torch.testing.assert_close(
            torch.export.load(written[0]).module()(batch), fsbench.encoder(**options)(batch)
        )


def test_an_export_that_differs_replaces_nothing(monkeypatch):
    Path("out").mkdir()
    Path("out/encoder.pt2").write_text("an earlier export")
    monkeypatch.setattr(exporting, "find_spec", bool)
    monkeypatch.setattr(
        exporting, "_write_onnx", lambda program, _: lambda batch: 1.01 * program.module()(batch)
    )
    with pytest.raises(UserError, match=r"onnx export differs from the original by 1\.0e-02"):
        fsbench.export(output="out", **BARE)
    assert {path.name: path.read_text() for path in Path("out").iterdir()} == {
        "encoder.pt2": "an earlier export"
    }


def test_onnx_is_optional(monkeypatch, caplog):
    monkeypatch.setattr(exporting, "find_spec", lambda name: None)
    with pytest.raises(UserError, match=r"pip install 'fsbench\[onnx\]'"):
        fsbench.export(formats="onnx", **BARE)
    assert [path.name for path in fsbench.export(**BARE)] == ["encoder.pt2", "encoder.json"]
    assert "fsbench[onnx]" in caplog.text
    with pytest.raises(UserError, match="Did you mean onnx"):
        fsbench.export(formats="onx", **BARE)

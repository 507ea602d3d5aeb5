import re

import numpy as np
import pytest
from PIL import Image

from fastinfer.cli import main


def test_the_demo_agrees_with_the_exact_answer_and_cleans_its_picture(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    assert main(["demo"]) == 0
    printed = capsys.readouterr().out
    for row, tolerance in [
        ("exact", 1e-6),
        ("quadrature", 1e-6),
        ("Laplace", 1e-3),
        ("Carlo", 0.03),
    ]:
        figures = [float(word) for word in re.search(rf"{row} +(.*)", printed)[1].split()[:3]]
        assert figures == pytest.approx([5.4117647, 0.4606800, -57.2859412], abs=tolerance)
    before, after = (
        np.asarray(Image.open(f"fastinfer-demo-{name}.png")) for name in ("before", "after")
    )
    assert np.mean(before != after) == pytest.approx(0.15, abs=0.01)
    assert float(re.search(r"after +([\d.]+)% wrong", printed)[1]) < 1


def test_a_missing_folder_is_named(tmp_path, capsys):
    assert main(["demo", "--folder", str(tmp_path / "absent")]) == 1
    assert "absent is not a folder" in capsys.readouterr().err

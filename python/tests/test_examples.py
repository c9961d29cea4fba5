"""The manual's code and the sunlight study."""

import re
import subprocess
import sys

import numpy as np
import pytest
from kit import ROOT, same


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_the_manuals_code_runs(page, tmp_path, monkeypatch):
    """A page's blocks run one after another. One that starts by importing a missing package is left out."""
    image = pytest.importorskip("PIL.Image")
    monkeypatch.chdir(tmp_path)
    text, names = (ROOT / page).read_text(encoding="utf-8"), {}
    blocks = re.findall(r"^```python\n(.*?)^```", text, re.S | re.M)
    assert blocks
    for block in blocks:
        try:
            exec(block, names)
        except ModuleNotFoundError as missing:
            assert block.startswith(f"import {missing.name}\n")
    for name in re.findall(r'save\("(\w+\.png)"\)', text):
        made, shown = (np.asarray(image.open(folder / name), float) for folder in (tmp_path, ROOT / "docs"))
        assert np.abs(made - shown).mean() < 0.5


def test_a_dask_cluster_gives_the_sunlight_of_one_process(tmp_path):
    pytest.importorskip("distributed")
    for workers in "02":
        subprocess.run([sys.executable, "-B", ROOT / "python/examples/sunlight.py", "--plots", "3", "--workers",
                        workers, "--output", f"{workers}.npy"], cwd=tmp_path, check=True, timeout=300)
    hours = np.load(tmp_path / "0.npy")
    same(np.load(tmp_path / "2.npy"), hours)
    inside_a_block, south_of_it, north_of_it = hours[12, 12], hours[2, 12], hours[22, 12]
    assert hours.shape == (75, 75) and inside_a_block == 0 < north_of_it < south_of_it <= 24 * 365 / 2

"""Regenerate the manual's pictures, by running its code."""

import contextlib
import re
from pathlib import Path

import matplotlib

docs = Path(__file__).resolve().parent
matplotlib.use("Agg")
matplotlib.rcParams["figure.figsize"] = 6.4, 3.8
for page in ("tutorial.md", "penalties.md"):
    blocks = re.findall(r"^```python\n(.*?)^```", (docs / page).read_text("utf-8"), re.M | re.S)
    with contextlib.chdir(docs / "images"):
        exec("\n".join(blocks), {})

"""Public signal files and vendor models, which tests use where they are at hand."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
DATA = Path(os.environ.get("PORECALL_TEST_DATA", ROOT.parent / "shared" / "data"))

needs_real_data = pytest.mark.skipif(
    not DATA.is_dir(), reason="PORECALL_TEST_DATA does not name a folder of real data"
)

import shutil
from pathlib import Path

import pytest
from harness.bundles import small_bundle


@pytest.fixture
def bundle():
    """At `out/detector`."""
    return Path(shutil.copytree(small_bundle().path, "out/detector"))


@pytest.fixture(autouse=True)
def _no_lab_of_the_users(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    for name in ("STORE", "SCHEDULER", "CERTIFICATE"):
        monkeypatch.delenv(f"EDGEKIT_LAB_{name}", raising=False)

"""These tests use only what a release's manual shows: commands, public names and files. They import nothing else."""

import shutil
import tarfile
from pathlib import Path

import pytest
from release.comparing import STORED, read_files


@pytest.fixture(autouse=True)
def _no_settings_of_the_users(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)  # also here, so that `--confcutdir` can run these tests on the release itself
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    for name in ("LAB_STORE", "LAB_SCHEDULER", "LAB_CERTIFICATE", "LIBRARIES"):
        monkeypatch.delenv(f"EDGEKIT_{name}", raising=False)


@pytest.fixture
def stored_to_change(tmp_path):
    """Copies what the release stored into the test's working folder."""
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)


@pytest.fixture
def stored(stored_to_change, tmp_path):
    """The same, and the test must leave each file as it was."""
    before = read_files(STORED)
    yield
    after = read_files(tmp_path)
    assert [name for name in before if after.get(name) != before[name]] == []
    assert [name for name in after.keys() - before if name.startswith("bundles/")] == []


@pytest.fixture
def sdks(stored):
    with tarfile.open("sdks.tar.xz") as archive:
        archive.extractall(filter="data")
    return Path("sdks")

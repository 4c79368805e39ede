import os
import shutil

import pytest
from hypothesis import settings

from matheval_ray.scoring.ray_session import ray_session
from tests.support import QUIET, SHARED

os.environ.update(QUIET)
os.environ.pop("RAY_ADDRESS", None)
settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("MATHEVAL_ROOT", str(tmp_path / "runs"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def embedded_ray():
    """One embedded Ray for all of a module's runs."""
    with ray_session(cpus=4):
        yield


@pytest.fixture
def shared():
    if not SHARED.is_dir():
        pytest.skip("the public data is absent; set MATHEVAL_TEST_DATA to its folder")
    return SHARED


@pytest.fixture
def bubblewrap():
    if not shutil.which("bwrap"):
        assert not os.environ.get("CI"), "CI must have bubblewrap"
        pytest.skip("the system package bubblewrap is missing")

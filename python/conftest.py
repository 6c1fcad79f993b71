"""Every test and example has folders of its own, and no cluster unless it asks for one."""

import operator
import tempfile
import venv
from datetime import date
from pathlib import Path

import pytest
from harness import TOKEN, cluster

import mr


@pytest.fixture(scope="session")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(autouse=True)
def folders(tmp_path_factory, monkeypatch, doctest_namespace, cache):
    root = tmp_path_factory.mktemp("test")
    for variable in ["TMPDIR", "XDG_STATE_HOME", "XDG_DATA_HOME", "XDG_CONFIG_HOME", "PWD"]:
        (root / variable).mkdir()
        monkeypatch.setenv(variable, str(root / variable))
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache))
    monkeypatch.setenv("MR_TOKEN", TOKEN)
    monkeypatch.delenv("MR_RM", raising=False)
    monkeypatch.setattr(tempfile, "tempdir", None)
    monkeypatch.chdir(root / "PWD")
    doctest_namespace.update(mr=mr, Path=Path, date=date, operator=operator)


@pytest.fixture(scope="session")
def rm(tmp_path_factory):
    """The address of a cluster, whose nodes have a Python with no package at all."""
    root = tmp_path_factory.mktemp("cluster")
    venv.create(root / "python", symlinks=True)
    with cluster(root, f"{root}/python/bin:/usr/bin:/bin") as address:
        yield address


@pytest.fixture(params=["local", "cluster"])
def mode(request, monkeypatch):
    """Runs a test's jobs here, and then on the cluster."""
    if request.param == "cluster":
        monkeypatch.setenv("MR_RM", request.getfixturevalue("rm"))
    return request.param

"""What colcon installed is whole, and is what the other tests use."""

import importlib
from pathlib import Path

import pytest
from ament_index_python import get_package_prefix, get_package_share_path

ROS = Path(__file__).parents[1]


@pytest.mark.parametrize("name", sorted(path.parent.name for path in ROS.glob("*/package.xml")))
def test_a_package_is_installed_with_its_files(name):
    assert Path(importlib.import_module(name).__file__).is_relative_to(get_package_prefix(name))
    for pattern in ("package.xml", "clips/*.clp", "config/*.yaml", "launch/*.py"):
        for source in (ROS / name).glob(pattern):
            installed = get_package_share_path(name) / source.relative_to(ROS / name)
            assert installed.read_text() == source.read_text()

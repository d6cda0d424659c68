from glob import glob

from setuptools import setup

NAME = "reqward_policy"

setup(
    name=NAME,
    version="0.1.0",
    description="Runs a policy that Reqward trained on ROS topics, under its guard.",
    license="MIT",
    packages=[NAME],
    data_files=[
        ("share/ament_index/resource_index/packages", [f"resource/{NAME}"]),
        (f"share/{NAME}", ["package.xml"]),
        (f"share/{NAME}/launch", glob("launch/*.py")),
        (f"share/{NAME}/config", glob("config/*.yaml")),
    ],
    entry_points={"console_scripts": [f"policy_node = {NAME}.node:main"]},
)

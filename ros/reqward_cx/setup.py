from glob import glob

from setuptools import setup

NAME = "reqward_cx"

setup(
    name=NAME,
    version="0.1.0",
    description="A learning node, and an executive node that serves a CLIPS world to it.",
    license="MIT",
    packages=[NAME],
    data_files=[
        ("share/ament_index/resource_index/packages", [f"resource/{NAME}"]),
        (f"share/{NAME}", ["package.xml"]),
        (f"share/{NAME}/launch", glob("launch/*.py")),
        (f"share/{NAME}/config", glob("config/*.yaml")),
        (f"share/{NAME}/clips", glob("clips/*.clp")),
    ],
    entry_points={
        "console_scripts": [
            f"learner = {NAME}.learner:main",
            f"executive = {NAME}.executive:main",
        ]
    },
)

"""The learning node and the executive node. It takes the arguments of learner.launch.py."""

from pathlib import Path

from launch import LaunchDescription
from launch.actions import IncludeLaunchDescription
from launch.launch_description_sources import PythonLaunchDescriptionSource
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import Node


def generate_launch_description():
    learner = PythonLaunchDescriptionSource(str(Path(__file__).with_name("learner.launch.py")))
    config = [LaunchConfiguration("config")]
    return LaunchDescription(
        [
            IncludeLaunchDescription(learner),
            Node(package="reqward_cx", executable="executive", parameters=config, output="screen"),
        ]
    )

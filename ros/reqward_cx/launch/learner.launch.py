"""The learning node alone, for an executive of your own."""

from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument
from launch.substitutions import LaunchConfiguration, PathJoinSubstitution
from launch_ros.actions import Node
from launch_ros.substitutions import FindPackageShare


def generate_launch_description():
    usual = PathJoinSubstitution([FindPackageShare("reqward_cx"), "config", "blocksworld.yaml"])
    parameters = [LaunchConfiguration("config"), {"rl_mode": LaunchConfiguration("rl_mode")}]
    return LaunchDescription(
        [
            DeclareLaunchArgument("config", default_value=usual),
            DeclareLaunchArgument(
                "rl_mode", default_value="TRAINING", choices=["TRAINING", "EXECUTION"]
            ),
            Node(
                package="reqward_cx", executable="learner", parameters=parameters, output="screen"
            ),
        ]
    )

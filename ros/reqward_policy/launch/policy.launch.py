"""ros2 launch reqward_policy policy.launch.py run:=runs/safe-driving [parameters:=FILE]"""

from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument
from launch.substitutions import LaunchConfiguration, PathJoinSubstitution
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue
from launch_ros.substitutions import FindPackageShare


def generate_launch_description():
    car = PathJoinSubstitution([FindPackageShare("reqward_policy"), "config", "f1tenth.yaml"])
    run = ParameterValue(LaunchConfiguration("run"), value_type=str)
    return LaunchDescription(
        [
            DeclareLaunchArgument("run", description="The run folder."),
            DeclareLaunchArgument("parameters", default_value=car, description="A parameter file."),
            Node(
                package="reqward_policy",
                executable="policy_node",
                parameters=[LaunchConfiguration("parameters"), {"run": run}],
                output="screen",
            ),
        ]
    )

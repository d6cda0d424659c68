<?xml version="1.0"?>
<package format="3">
  <name>reqward_policy</name>
  <version>0.1.0</version>
  <description>Runs a policy that Reqward trained on ROS topics, under its guard.</description>
  <maintainer email="reqward@example.invalid">Reqward</maintainer>
  <license>MIT</license>

  <exec_depend>diagnostic_msgs</exec_depend>
  <exec_depend>launch</exec_depend>
  <exec_depend>launch_ros</exec_depend>
  <exec_depend>rclpy</exec_depend>
  <exec_depend>std_srvs</exec_depend>
  <!-- The types that the parameter files name. -->
  <exec_depend>ackermann_msgs</exec_depend>
  <exec_depend>nav_msgs</exec_depend>
  <exec_depend>sensor_msgs</exec_depend>
  <exec_depend>std_msgs</exec_depend>

  <export>
    <build_type>ament_python</build_type>
  </export>
</package>

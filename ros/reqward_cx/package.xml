<?xml version="1.0"?>
<package format="3">
  <name>reqward_cx</name>
  <version>0.1.0</version>
  <description>A learning node, and an executive node that serves a CLIPS world to it.</description>
  <maintainer email="reqward@example.invalid">Reqward</maintainer>
  <license>MIT</license>

  <exec_depend>cx_rl_interfaces</exec_depend>
  <exec_depend>launch</exec_depend>
  <exec_depend>launch_ros</exec_depend>
  <exec_depend>rclpy</exec_depend>

  <export>
    <build_type>ament_python</build_type>
  </export>
</package>

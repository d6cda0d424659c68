<?xml version="1.0"?>
<package format="3">
  <name>ackermann_msgs</name>
  <version>0.1.0</version>
  <description>For tests only: a stand-in for the ROS package of this name, which has no wheel.</description>
  <maintainer email="reqward@example.invalid">Reqward</maintainer>
  <license>MIT</license>

  <buildtool_depend>ament_cmake</buildtool_depend>
  <buildtool_depend>rosidl_default_generators</buildtool_depend>
  <depend>std_msgs</depend>
  <exec_depend>rosidl_default_runtime</exec_depend>
  <member_of_group>rosidl_interface_packages</member_of_group>

  <export>
    <build_type>ament_cmake</build_type>
  </export>
</package>

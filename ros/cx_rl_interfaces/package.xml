<?xml version="1.0"?>
<package format="3">
  <name>cx_rl_interfaces</name>
  <version>0.1.0</version>
  <description>The services and actions between a CLIPS executive and a learning node.</description>
  <maintainer email="reqward@example.invalid">Reqward</maintainer>
  <license>MIT</license>

  <buildtool_depend>ament_cmake</buildtool_depend>
  <buildtool_depend>rosidl_default_generators</buildtool_depend>
  <depend>action_msgs</depend>
  <exec_depend>rosidl_default_runtime</exec_depend>
  <member_of_group>rosidl_interface_packages</member_of_group>

  <export>
    <build_type>ament_cmake</build_type>
  </export>
</package>

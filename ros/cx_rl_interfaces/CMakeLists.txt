cmake_minimum_required(VERSION 3.20)
project(cx_rl_interfaces)

find_package(ament_cmake REQUIRED)
find_package(rosidl_default_generators REQUIRED)

rosidl_generate_interfaces(${PROJECT_NAME}
  action/ActionSelection.action
  action/GetFreeRobot.action
  action/ResetEnv.action
  msg/Action.msg
  msg/Observation.msg
  srv/EndTraining.srv
  srv/ExecActionSelection.srv
  srv/GetActionID.srv
  srv/GetActionListRobot.srv
  srv/GetEpisodeEnd.srv
  srv/GetObservableActions.srv
  srv/GetObservableObjects.srv
  srv/GetObservablePredicates.srv
  srv/GetObservations.srv
  srv/GetPredefinedActions.srv
  srv/GetPredefinedObservables.srv
  srv/GetStatus.srv
)

ament_export_dependencies(rosidl_default_runtime)
ament_package()

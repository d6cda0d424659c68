# Included after project() when setup.sh builds an interface package against the ROS wheels.

# rclpy with Fast DDS needs neither the C++ types nor introspection, which are most of a build.
set(ENV{STATIC_ROSIDL_TYPESUPPORT_C} rosidl_typesupport_fastrtps_c)
find_package(ament_cmake REQUIRED)
find_package(rosidl_default_generators REQUIRED)
list(FILTER AMENT_EXTENSIONS_rosidl_generate_idl_interfaces EXCLUDE REGEX "_cpp:|introspection")

function(adjust_targets)
  # The wheels name include folders that exist only where they were built.
  get_property(targets DIRECTORY PROPERTY IMPORTED_TARGETS)
  foreach(target IN LISTS targets)
    get_target_property(folders ${target} INTERFACE_INCLUDE_DIRECTORIES)
    if(folders)
      list(FILTER folders EXCLUDE REGEX "^/opt/python/")
      set_property(TARGET ${target} PROPERTY INTERFACE_INCLUDE_DIRECTORIES "${folders}")
    endif()
  endforeach()
  # Parsing headers is the compiler's main work here, so do it once for each library.
  foreach(library generator_py typesupport_c typesupport_fastrtps_c)
    set_target_properties(${PROJECT_NAME}__rosidl_${library} PROPERTIES
      UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  endforeach()
endfunction()
cmake_language(DEFER CALL adjust_targets)

#!/usr/bin/env bash
# Run the ROS tests in a loopback-only network namespace: run.sh [pytest arguments]
# They use the packages as colcon installed them, so setup.sh first builds any that has changed.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
root=$(cd "$here/../.." && pwd)
venv=$(realpath -m "${ROS_VENV:-$root/.ros-venv}")
python=$venv/bin/python

"$here/setup.sh" "$venv"
export PATH=$venv/bin:$PATH AMENT_PREFIX_PATH=$venv PYTHONPATH=$root/src
export ROS_PYTHON_CHECK_FIELDS=1 ORT_DISABLE_TELEMETRY=1
set +u  # colcon's scripts read variables that are not set
source "$venv/install/local_setup.bash"
set -u

if ! "$here/isolated" "$python" -c 'import cx_rl_interfaces.action, rclpy; rclpy.init(); rclpy.create_node("probe")'; then
  cat >&2 <<END

****************************************************************************
ROS CANNOT START, SO NO ROS TEST WAS RUN. The cause is printed above.
The tests need user and network namespaces (unshare) to be allowed.
They never run outside a namespace.
****************************************************************************
END
  exit 1
fi
cd "$root"
exec "$here/isolated" "$python" -m pytest -o testpaths=ros/test -o "pythonpath=tests ros/test" "$@"

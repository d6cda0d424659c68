#!/usr/bin/env bash
# Run the ROS tests in a loopback-only network namespace: run.sh [pytest arguments]
# ROS_VENV (default .ros-venv) is the environment that setup.sh made.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
root=$(cd "$here/../.." && pwd)
python=${ROS_VENV:-$root/.ros-venv}/bin/python

PYTHONPATH=$root/src
for script in "$root"/ros/*/setup.py; do
  PYTHONPATH+=:$(dirname "$script")
done
export PYTHONPATH ROS_PYTHON_CHECK_FIELDS=1 ORT_DISABLE_TELEMETRY=1

if ! "$here/isolated" "$python" -c 'import cx_rl_interfaces.action, rclpy; rclpy.init(); rclpy.create_node("probe")'; then
  cat >&2 <<END

****************************************************************************
ROS CANNOT START, SO NO ROS TEST WAS RUN. The cause is printed above.
The tests need ros/test/setup.sh to have finished, and user and network
namespaces (unshare) to be allowed. They never run outside a namespace.
****************************************************************************
END
  exit 1
fi
cd "$root"
exec "$here/isolated" "$python" -m pytest -o testpaths=ros/test "$@"

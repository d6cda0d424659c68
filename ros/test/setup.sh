#!/usr/bin/env bash
# Make the ROS 2 environment that the tests use, and build the packages in it: setup.sh [VENV]
# Each step is skipped while its inputs are unchanged. PROJECT_VENV (default .venv) need not
# exist yet: it is only named, so both environments can be installed side by side.
set -Eeuo pipefail
here=$(cd "$(dirname "$0")" && pwd)
root=$(cd "$here/../.." && pwd)
venv=$(realpath -m "${1:-${ROS_VENV:-$root/.ros-venv}}")
project=$(realpath -m "${PROJECT_VENV:-$root/.venv}")
trap 'echo "*** ROS COULD NOT BE SET UP in $venv. See ros/README.md for what it needs. ***" >&2' ERR

digest() {
  (cd "$here" && find "$@" -type f ! -name '*.pyc' | LC_ALL=C sort | xargs sha256sum | sha256sum)
}
is_built() { [ "$(cat "$venv/.$1" 2>/dev/null)" = "$2" ]; }

inputs=$(digest requirements.txt)
if ! is_built wheels "$inputs"; then
  "${PYTHON:-python3}" -m venv "$venv"
  "$venv/bin/pip" install --quiet --disable-pip-version-check --no-deps --no-compile \
    --requirement "$here/requirements.txt"
  echo "$inputs" >"$venv/.wheels"
fi

# Reqward's packages and source come last on the path: after PYTHONPATH and after the wheels.
packages=$(cd "$venv" && echo lib/python3*/site-packages)
printf '%s\n' "$project/$packages" "$root/src" >"$venv/$packages/reqward.pth"

export AMENT_PREFIX_PATH=$venv

# build SOURCE PREFIX [colcon arguments]
build() {
  local name inputs
  name=$(basename "$1")
  inputs=$(digest requirements.txt setup.sh wheels.cmake "$1")
  if ! is_built "$name" "$inputs"; then
    echo "Building $name" >&2
    rm -rf "$venv/build/$name" "$venv/install/$name"
    colcon --log-base /dev/null build --base-paths "$here/$1" --build-base "$venv/build" \
      --install-base "$2" "${@:3}" --event-handlers console_direct+ \
      --cmake-args -G Ninja -DBUILD_TESTING=OFF -DCMAKE_C_FLAGS=-O0 -DCMAKE_CXX_FLAGS=-O0 \
      -DCMAKE_PROJECT_INCLUDE="$here/wheels.cmake" -DCMAKE_PREFIX_PATH="$venv" \
      -DPython3_EXECUTABLE="$venv/bin/python" \
      >"$venv/build.log" 2>&1 || { tail -n 40 "$venv/build.log" >&2 && false; }
    echo "$inputs" >"$venv/.$name"
  fi
}

# The stand-in joins the wheels, as a part of ROS. Our packages are a workspace on top of them.
build ackermann_msgs "$venv" --merge-install
for manifest in "$root"/ros/*/package.xml; do
  build "../$(basename "$(dirname "$manifest")")" "$venv/install"
done

#!/bin/bash
# Installs Reqward into the checkout's .venv. PYTHON names Python 3.11 or later, if python3 is not.
source "$(dirname -- "$0")/common.sh"
check_arguments "v1" "$@"

make -C "$ROOT" install

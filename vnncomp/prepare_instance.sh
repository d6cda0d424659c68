#!/bin/bash
# Compiles the solver, if this machine has not yet. The rules allow no analysis here, and a
# failure skips the whole category, so the instance is not read.
source "$(dirname -- "$0")/common.sh"
check_arguments "v1 CATEGORY ONNX VNNLIB" "$@"

"$PYTHON_OF_TOOL" -P -c 'from reqward.verify.network.properties import load_solver; load_solver()'

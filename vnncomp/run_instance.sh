#!/bin/bash
# Writes unsat, sat, timeout, unknown or error as the first line of RESULT, within SECONDS.
# The competition reads that file only after an exit status of 0.
source "$(dirname -- "$0")/common.sh"
check_arguments "v1 CATEGORY ONNX VNNLIB RESULT SECONDS" "$@"
network=$3 property=$4 result=$5 seconds=$6

# Copies of one network come as [('f', 'net.onnx'), ('g', 'net.onnx')].
if [[ $network == "[("* ]]; then
    network=$(grep -oE "'[^']*' *\)" <<<"$network" | cut -d "'" -f 2 | sort -u) || true
fi
# The suites list their files without the .gz that they are stored with.
[[ -e $network || ! -e $network.gz ]] || network=$network.gz
[[ -e $property || ! -e $property.gz ]] || property=$property.gz

# Reqward stops itself two margins early. Where a library's call holds it up, it is killed after one.
read -r own_limit kill_limit < <(LC_ALL=C awk -v t="$seconds" \
    'BEGIN { t += 0; margin = t < 2 ? t / 20 : 0.1; print t - 2 * margin, t - margin }')

rm -f -- "$result"
status=0
timeout --foreground "$kill_limit" "$PYTHON_OF_TOOL" -P -m reqward \
    verify --timeout "$own_limit" --result "$result" -- "$network" "$property" || status=$?
if [[ ! -e $result ]]; then
    if [[ $status -eq 124 ]]; then echo timeout; else echo error; fi >"$result"
fi

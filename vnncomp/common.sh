# What the three scripts share. They are called with the interface's version first.
set -euo pipefail

ROOT=$(cd -- "$(dirname -- "${BASH_SOURCE[0]}")/.." && pwd)
PYTHON_OF_TOOL=$ROOT/.venv/bin/python

# check_arguments USAGE ARGUMENT...: there is one argument for each word of USAGE, and the first is v1.
check_arguments() {
    local words
    read -ra words <<<"$1"
    if [[ $(($# - 1)) -ne ${#words[@]} || $2 != v1 ]]; then
        echo "Usage: ${0##*/} $1" >&2
        exit 2
    fi
}

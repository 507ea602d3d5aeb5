#!/usr/bin/env bash
# Installs dist/'s wheel and sdist, and the last commit, each into a clean environment outside the
# checkout, and runs the demo. Usage: test_installs.sh PYTHON [MORE PYTHONS, for the wheel alone]
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

# check PYTHON SEARCH_PATH PIP_ARGUMENTS...
check() {
    local python=$1 path=$2
    shift 2
    "$python" -m venv --clear environment
    PATH=$path environment/bin/python -m pip install --quiet "$@"
    PATH=$path environment/bin/fastinfer demo >/dev/null
    echo "ran the demo on $(environment/bin/python --version), from ${*: -1}"
}

for python in "$@"; do
    check "$python" /no-compiler --only-binary :all: "$checkout"/dist/*.whl
done
check "$1" "$PATH" "$checkout"/dist/*.tar.gz
check "$1" "$PATH" "git+file://$checkout"

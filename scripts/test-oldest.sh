#!/usr/bin/env bash
# Runs the Python tests on the oldest Python and dependencies, extras included, that pyproject.toml allows.
# Usage: test-oldest.sh DIR [PYTEST_ARGUMENTS...], where DIR contains uv.
# The extension must already be built in place. It uses the stable ABI, so one build serves every version.
set -euo pipefail
uv=$(cd "$1" && pwd)/uv
shift
cd "$(dirname "$0")/.."
temp_directory=$(mktemp -d)
trap 'rm -rf "$temp_directory"' EXIT

python=$(sed -n 's/^requires-python = ">=\(.*\)"$/\1/p' pyproject.toml)
"$uv" venv --quiet --python "$python" "$temp_directory/venv"
export VIRTUAL_ENV=$temp_directory/venv

# Resolve the runtime dependencies separately, because the dev group declares no minimum versions.
"$uv" pip compile --quiet --resolution lowest-direct --only-binary :all: --all-extras pyproject.toml \
    --output-file "$temp_directory/oldest.txt"
"$uv" pip install --compile-bytecode --only-binary :all: --requirements "$temp_directory/oldest.txt" --group dev

PYTHONPATH=$PWD/python "$VIRTUAL_ENV/bin/python" -m pytest "$@"

#!/usr/bin/env bash
# Installs the project from a wheel, an sdist, git and as a crate, outside the checkout. Runs the README's
# examples with each Python package, and examples/cluster.rs with the crate.
# Usage: test-packages.sh DIR, where DIR contains python and maturin. The git install uses HEAD.
set -euo pipefail
bin_directory=$(cd "$1" && pwd)
root=$(cd "$(dirname "$0")/.." && pwd)
temp_directory=$(mktemp -d)
trap 'rm -rf "$temp_directory"' EXIT

cd "$root"
"$bin_directory/maturin" build --release --locked --out "$temp_directory/dist"
"$bin_directory/maturin" sdist --out "$temp_directory/dist"

cd "$temp_directory"
"$bin_directory/python" -m venv venv
sed -n '/^```python/,/^```$/{/^```/!p;}' "$root/README.md" > readme_examples.py
# A shared target directory compiles the dependencies only once.
export CARGO_TARGET_DIR="$temp_directory/target"
for source in dist/*.whl dist/*.tar.gz "git+file://$root"; do
    venv/bin/pip install --quiet --no-cache-dir "$source"
    venv/bin/python readme_examples.py
    venv/bin/pip uninstall --quiet --yes nucleate
    echo "ran the README's examples with $source"
done

cargo new --quiet --vcs none user
cd user
cargo add --quiet --path "$root"
cargo add --quiet ndarray@0.17 rand@0.10 rand_xoshiro@0.8
cp "$root/examples/cluster.rs" src/main.rs
cargo tree --prefix none > tree.txt
if grep -E '^(pyo3|numpy)' tree.txt; then
    echo "expected no pyo3 or numpy dependency with the crate's default features" >&2
    exit 1
fi
cargo run --quiet --release | grep '^9 clusters'

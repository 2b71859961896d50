#!/usr/bin/env bash
# Two nights on the example library, in the folder that is given. The second has the slower version.
set -euo pipefail
examples=$(cd "$(dirname "$0")" && pwd)
mkdir "$1"
cp -r "$examples/rmsnorm" "$1/rmsnorm"
cd "$1/rmsnorm"

export OPBENCH_COMPARE__THRESHOLD_PERCENT=10 # A laptop takes minutes to settle 3%.
commit() { git add . && git -c user.name=demo -c user.email=demo@example.invalid commit -qm "$1"; }
night() { PREFECT_API_URL='' opbench run --target "$1" --suite benchmarks --store ../store; }

git init -q -b main && commit "Add a fused RMSNorm" && git tag v1
git apply "$examples/slower.patch" && commit "Copy the input" && git tag v2

echo "== Building both versions"
opbench list --target v1 --suite benchmarks >/dev/null &
opbench list --target v2 --suite benchmarks >/dev/null
wait $!
echo "== The first night"
night v1
echo "== The second night"
night v2

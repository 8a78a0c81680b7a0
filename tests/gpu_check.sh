#!/usr/bin/env bash
# Every test that needs a GPU, on the build in $1, with the Python in $2. `make test-gpu` runs it.
# Further arguments go to pytest.
set -euo pipefail
export OCTAVO_BUILD=$1 OCTAVO_REQUIRE_DEVICE=cuda
python=$2
shift 2

conformance=("$OCTAVO_BUILD/bin/octavo-conformance" cuda --strict --gtest_brief=1)
sanitize=(compute-sanitizer --error-exitcode 1 --tool)

# The portable kernels are those of sm_80 and sm_89, which a later card would not otherwise run.
for portable in 0 1; do
  export OCTAVO_CUDA_PORTABLE=$portable
  echo "== OCTAVO_CUDA_PORTABLE=$portable"
  "${conformance[@]}"
  "${sanitize[@]}" memcheck "${conformance[@]}" --gtest_filter='*/cuda_bf16-*Large*'
  "${sanitize[@]}" synccheck "${conformance[@]}" --gtest_filter='*/cuda_bf16-*Large*'
done
unset OCTAVO_CUDA_PORTABLE

files=(tests/python/test_{models,quantization,determinism,sparse_prefill,cache,plan,parallel,python_api}.py)
files+=(tests/python/test_{images,adapters,speculation,training}.py)
"$python" -m pytest -q -k cuda "${files[@]}" "$@"

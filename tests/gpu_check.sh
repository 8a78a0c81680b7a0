#!/usr/bin/env bash
# Every test that needs a GPU, on the build in $1, with the Python in $2. `make test-gpu` runs it.
# Further arguments go to pytest. The parts run side by side, and each prints its log when it ends.
set -uo pipefail
export OCTAVO_BUILD=$1 OCTAVO_REQUIRE_DEVICE=cuda
python=$2
shift 2

conformance=("$OCTAVO_BUILD/bin/conformance_test" --gtest_brief=1)
parts=()

start() {
  local name=$1
  shift
  (
    log=$("$@" 2>&1)
    status=$?
    printf '== %s: exit %d after %d s\n%s\n' "$name" $status $SECONDS "$log"
    exit $status
  ) &
  parts+=($!)
}

# The portable kernels are those of sm_80 and sm_89, which a later card would not otherwise run.
for portable in 0 1; do
  kernels=(env OCTAVO_CUDA_PORTABLE=$portable)
  start "conformance, portable=$portable" "${kernels[@]}" "${conformance[@]}" --gtest_filter='*/cuda_*'
  for tool in ${SANITIZERS-memcheck synccheck racecheck}; do
    start "$tool, portable=$portable" "${kernels[@]}" compute-sanitizer --tool "$tool" --error-exitcode 1 \
      "${conformance[@]}" --gtest_filter='*/cuda_bf16-*Large*'
  done
done
start "models" "$python" -m pytest -q -k cuda tests/python/test_models.py "$@"
start "determinism" "$python" -m pytest -q -k cuda tests/python/test_determinism.py "$@"

failed=0
for part in "${parts[@]}"; do wait "$part" || failed=1; done
exit $failed

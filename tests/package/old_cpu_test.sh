#!/usr/bin/env bash
# old_cpu_test.sh BINARY: under qemu-user, one binary must run on Haswell (AVX2) and on Nehalem (no AVX).
set -euo pipefail
if ! command -v qemu-x86_64 >/dev/null || ! "$1" download -q >/dev/null; then [[ -n ${CI:-} ]] && exit 1 || exit 77; fi

for cpu_and_isa in Haswell:avx2 Nehalem:portable; do
  cpu=${cpu_and_isa%:*}
  output=$(qemu-x86_64 -cpu "$cpu" "$1" generate "The dog" -n 2 --temperature 0 -v 2>&1)
  [[ $output == *"${cpu_and_isa#*:} kernels"* && $output == *"The dog was found"* ]] || { echo "$output" && exit 1; }
  status=0
  qemu-x86_64 -cpu "$cpu" "$1" generate x --isa avx512 2>/dev/null || status=$?
  ((status == 2)) || { echo "--isa avx512 on $cpu exited with $status, expected 2" && exit 1; }
done

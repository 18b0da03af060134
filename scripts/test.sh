#!/usr/bin/env bash
# Installs missing packages, builds all targets and runs the tests in parallel. Arguments are passed to ctest.
set -euo pipefail
# shellcheck source=scripts/setup.sh
source "$(dirname "$0")/setup.sh"

install_test_dependencies
build_target "$root/build" all -DCMAKE_BUILD_TYPE=Release -DGPT2_BUILD_TESTS=ON
ctest --test-dir "$root/build" --output-on-failure --parallel "$(count_cores)" "$@"

#!/usr/bin/env bash
# Builds the wheel, installs it in build/python-tests, and tests it and the HTML reports.
# Arguments are passed to pytest.
set -euo pipefail
# shellcheck source=scripts/setup.sh
source "$(dirname "$0")/setup.sh"

install_missing "${build_dependencies[@]}" python3:python3
if ! is_mac; then # Homebrew has no formulae for these. Its Python includes venv and the headers.
  install_missing chromium:chromium chromium-driver:chromedriver
  python3 -c 'import ensurepip' 2>/dev/null || install_packages python3-venv
  python_includes=$(python3 -c 'import sysconfig; print(sysconfig.get_path("include"))')
  [[ -f $python_includes/Python.h ]] || install_packages python3-dev
fi

venv=$root/build/python-tests
python3 -m venv "$venv"
"$venv/bin/pip" install --quiet pytest safetensors pandas pyarrow datasets distributed selenium "lm-eval[api]>=0.4.13" openai nanobind scikit-build-core
# With the generator and flags of build_target, ccache (if enabled) reuses the objects of scripts/test.sh.
CCACHE_BASEDIR=$root/build/wheel CMAKE_GENERATOR=${CMAKE_GENERATOR:-Unix Makefiles} \
  CMAKE_BUILD_PARALLEL_LEVEL=${CMAKE_BUILD_PARALLEL_LEVEL:-$(count_cores)} \
  "$venv/bin/pip" install --quiet --no-build-isolation --config-settings=build-dir="$root/build/wheel" \
  --config-settings=cmake.define.GPT2_WERROR="${GPT2_WERROR:-OFF}" "$root"
cd "$root"
PATH=$venv/bin:$PATH pytest -q -p no:cacheprovider "$@"

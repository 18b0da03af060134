#!/usr/bin/env bash
# Usage: cross_check.sh [STEP...]    Checks aarch64 and macOS from x86 Debian, installing the required packages.
#   arm      builds for aarch64 Linux
#   compare  under qemu, each precision must be bit-exact with x86 on GPT-2 small
#   tests    under qemu, the kernel, loader and model tests must pass
#   macos    the library and the CLI must compile for aarch64 macOS; nothing is linked or run
# Environment: GPT2 is a prebuilt x86 executable, ZIG a zig executable, and CMAKE_BUILD_PARALLEL_LEVEL the job count.
set -euo pipefail
# shellcheck source=scripts/setup.sh
source "$(dirname "$0")/setup.sh"

work_directory=$root/build/cross
sysroot=$work_directory/sysroot
job_count=${CMAKE_BUILD_PARALLEL_LEVEL:-$(count_cores)}
x86_binary=${GPT2:-$root/scripts/run.sh}

# Extracts the arm64 packages of the dependencies, with a separate apt state that leaves the system unchanged.
make_sysroot() {
  local dependency file packages=(catch2) state=$work_directory/apt
  for dependency in "${build_dependencies[@]}"; do
    [[ $dependency != *-dev:* ]] || packages+=("${dependency%%:*}")
  done
  [[ $(cat "$sysroot/packages" 2>/dev/null) != "${packages[*]}" ]] || return 0
  mkdir -p "$state"/{lists,archives}/partial "$sysroot"
  : >"$state/status"
  local apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o "Dir::State=$state"
    -o "Dir::State::status=$state/status" -o "Dir::Cache=$state")
  "${apt[@]}" update
  "${apt[@]}" install --download-only --no-install-recommends "${packages[@]}" libstdc++6
  for file in "$state"/archives/*.deb; do dpkg-deb --extract "$file" "$sysroot"; done
  find "$sysroot" -type l -lname '/*' | while read -r file; do ln -sfn "$sysroot$(readlink "$file")" "$file"; done
  [[ -e $sysroot/lib ]] || ln -s usr/lib "$sysroot/lib"
  echo "${packages[*]}" >"$sysroot/packages"
}

run_on_arm() { qemu-aarch64 -L "$sysroot" "$@"; }

configure_arm_build() {
  PKG_CONFIG_LIBDIR=$sysroot/usr/lib/aarch64-linux-gnu/pkgconfig PKG_CONFIG_SYSROOT_DIR=$sysroot \
    cmake -S "$root/tests/cross" -B "$work_directory/arm" --log-level=WARNING -DCMAKE_SYSTEM_NAME=Linux \
    -DGPT2_WERROR="${GPT2_WERROR:-OFF}" \
    -DCMAKE_SYSTEM_PROCESSOR=aarch64 -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ -DCMAKE_SYSROOT="$sysroot" \
    -DCMAKE_FIND_ROOT_PATH_MODE_{PACKAGE,LIBRARY,INCLUDE}=ONLY -DCMAKE_FIND_ROOT_PATH_MODE_PROGRAM=NEVER
}

step_arm() {
  configure_arm_build
  cmake --build "$work_directory/arm" --parallel "$job_count"
}

step_compare() {
  local model precision options
  model=$("$x86_binary" download openai-community/gpt2 -q)
  for precision in fp32 int16 int8; do
    # JSON floats round-trip exactly, and every log-probability depends on all the logits.
    options=(score "The river bank was muddy after rain" --by token --json -q -m "$model" --precision "$precision")
    "$x86_binary" "${options[@]}" >"$work_directory/x86.json"
    run_on_arm "$work_directory/arm/gpt2/gpt2" "${options[@]}" --isa neon >"$work_directory/arm.json"
    diff "$work_directory/x86.json" "$work_directory/arm.json"
    echo "$precision: bit-exact with x86"
  done
}

step_tests() { run_on_arm "$work_directory/arm/cross_tests" "~[real]~[exhaustive]"; }

step_macos() {
  local headers=$work_directory/macos/include name
  if [[ ! -x ${ZIG:=$work_directory/zig/bin/python-zig} ]]; then
    python3 -c 'import ensurepip' 2>/dev/null || install_packages python3-venv
    python3 -m venv "$work_directory/zig"
    "$work_directory/zig/bin/pip" install --quiet ziglang==0.17.1
  fi
  # Copy only the dependencies' headers, so that no Linux header is on the include path.
  mkdir -p "$headers"
  for name in CLI fmt nlohmann spdlog openssl csv.h httplib.h utf8proc.h xxhash.h zlib.h zconf.h aarch64-linux-gnu/curl; do
    cp -R "$sysroot/usr/include/$name" "$headers"
  done
  cp -R "$sysroot/usr/include/aarch64-linux-gnu/openssl" "$headers"
  configure_arm_build # Generates the unity sources and the embedded assets.
  # Zig writes each object file to its working directory, despite -o /dev/null.
  find "$work_directory/arm/gpt2/src" "$root/src/kernels/isa" -name 'unity_*.cxx' -o -name '*.cpp' ! -name 'avx*' |
    ZIG_LOCAL_CACHE_DIR=$work_directory/macos/cache xargs -P "$job_count" -I {} \
      env -C "$work_directory/macos" "$ZIG" c++ -target aarch64-macos \
      -std=c++20 -O0 -g0 -fno-sanitize=undefined -Wall -Wextra -Wshadow -Wno-missing-field-initializers \
      -Wno-nullability-completeness -I"$root/include" -I"$root/src" -I"$work_directory/arm/gpt2/src" \
      -isystem "$headers" -isystem "$root/tests/cross/macos" -DGPT2_VERSION='"0"' -DSPDLOG_COMPILED_LIB \
      -DSPDLOG_FMT_EXTERNAL -c {} -o /dev/null
}

install_missing cmake:cmake make:make pkg-config:pkg-config g++-aarch64-linux-gnu:aarch64-linux-gnu-g++ \
  qemu-user:qemu-aarch64 python3:python3
make_sysroot
(($# > 0)) || set -- arm compare tests macos
for step in "$@"; do
  SECONDS=0
  "step_$step"
  echo "$step: passed in $SECONDS s"
done

# shellcheck shell=bash
# Package installation and build functions for the other scripts and CI. They log to stderr only.
# They must also work on macOS, with bash 3.2 and the BSD tools.

root=$(CDPATH='' cd -P "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

# Each entry is DEBIAN_PACKAGE:PROBE, where PROBE is an executable or a header that the package provides.
build_dependencies=(
  g++:c++ cmake:cmake make:make pkg-config:pkg-config
  libcli11-dev:CLI/CLI.hpp nlohmann-json3-dev:nlohmann/json.hpp libspdlog-dev:spdlog/spdlog.h libfmt-dev:fmt/core.h
  libcurl4-openssl-dev:curl/curl.h libssl-dev:openssl/evp.h libutf8proc-dev:utf8proc.h
  libxxhash-dev:xxhash.h libcsv-dev:csv.h zlib1g-dev:zlib.h
  libcpp-httplib-dev:httplib.h libbrotli-dev:brotli/decode.h
)

# Prints the Homebrew formula for a Debian package, or nothing if Apple's command line tools provide it.
get_brew_formula() {
  case $1 in
    g++ | make | git | libcurl4-openssl-dev | zlib1g-dev) ;;
    pkg-config) echo pkgconf ;;
    nlohmann-json3-dev) echo nlohmann-json ;;
    libssl-dev) echo openssl@3 ;;
    libcsv-dev) echo libcsv ;;
    lib*-dev) basename "${1#lib}" -dev ;;
    *) echo "$1" ;;
  esac
}

is_mac() { [[ $OSTYPE == darwin* ]]; }
count_cores() { nproc 2>/dev/null || getconf _NPROCESSORS_ONLN; }

# Apple's compiler does not search Homebrew's directories by default.
brew_includes=
if is_mac && command -v brew >/dev/null; then
  brew_prefix=${HOMEBREW_PREFIX:-$(brew --prefix)}
  brew_includes=$brew_prefix/include:$brew_prefix/opt/openssl@3/include
  export CMAKE_PREFIX_PATH=${CMAKE_PREFIX_PATH:+$CMAKE_PREFIX_PATH:}$brew_prefix/opt/openssl@3:$brew_prefix
fi

is_present() {
  case $1 in
    *.h | *.hpp)
      printf '#if !__has_include(<%s>)\n#error\n#endif\n' "$1" |
        CPATH=$brew_includes${CPATH:+:$CPATH} "${CXX:-c++}" -E -x c++ - >/dev/null 2>&1
      ;;
    *) command -v "$1" >/dev/null ;;
  esac
}

install_missing() {
  local dependency missing=()
  for dependency in "$@"; do
    is_present "${dependency#*:}" || missing+=("${dependency%%:*}")
  done
  ((${#missing[@]} == 0)) || install_packages "${missing[@]}"
}

install_test_dependencies() {
  local dependencies=("${build_dependencies[@]}" git:git)
  is_present catch2/catch.hpp || dependencies+=(catch2:catch2/catch_all.hpp) # Version 2 or 3.
  [[ $(uname -sm) != "Linux x86_64" || -z ${CI:-} ]] || dependencies+=(qemu-user:qemu-x86_64)
  install_missing "${dependencies[@]}"
}

install_packages() {
  if is_mac; then install_with_brew "$@"; else install_with_apt "$@"; fi
}

install_with_brew() {
  local package formula formulas=()
  if ! xcode-select -p >/dev/null 2>&1; then
    echo "Install Apple's compiler, then run this again: xcode-select --install" >&2
    return 1
  fi
  if ! command -v brew >/dev/null; then
    echo "Install Homebrew (https://brew.sh), open a new terminal, and run this again" >&2
    return 1
  fi
  for package in "$@"; do
    formula=$(get_brew_formula "$package")
    [[ -z $formula ]] || formulas+=("$formula")
  done
  ((${#formulas[@]} > 0)) || return 0
  echo "Installing ${formulas[*]}" >&2
  brew install "${formulas[@]}" >&2 </dev/null
}

install_with_apt() {
  local sudo_prefix=(env)
  if ! command -v apt-get >/dev/null; then
    echo "Install your system's versions of these packages, then run this again: $*" >&2
    return 1
  fi
  if ((EUID != 0)); then
    command -v sudo >/dev/null || { echo "As root, run: apt-get install $*" >&2 && return 1; }
    sudo_prefix=(sudo env)
  fi
  echo "Installing $*" >&2
  "${sudo_prefix[@]}" apt-get update -qq >&2 </dev/null
  "${sudo_prefix[@]}" DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends ca-certificates \
    "$@" >&2 </dev/null
}

# build_target DIRECTORY TARGET [CMAKE OPTIONS]
build_target() {
  local directory=$1 target=$2
  shift 2
  mkdir -p "$directory"
  (
    # Serialize concurrent builds of one directory. macOS has no flock executable, so use Perl there.
    if command -v flock >/dev/null; then flock 9; else perl -e 'flock STDIN, 2' <&9; fi
    export CCACHE_BASEDIR=$directory # Lets ccache, if enabled, share objects between build directories.
    cmake -S "$root" -B "$directory" --log-level=WARNING -DGPT2_WERROR="${GPT2_WERROR:-OFF}" "$@" &&
      cmake --build "$directory" --target "$target" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(count_cores)}"
  ) >&2 </dev/null 9>"$directory/.lock"
}

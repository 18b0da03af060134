#!/usr/bin/env bash
# package_test.sh BUILD_DIRECTORY: installs and packages the build, and uses the results from outside the checkout.
set -euo pipefail
build_directory=$1
source_directory=$(cd "$(dirname "$0")/../.." && pwd)
work_directory=$(mktemp -d)
trap 'rm -rf "$work_directory"' EXIT
cd "$work_directory"

assert_equal() { [[ $1 == "$2" ]] || { echo "expected '$2', got '$1'" && exit 1; }; }
"$build_directory/gpt2" download -q >/dev/null || { [[ -n ${CI:-} ]] && exit 1 || exit 77; }
expected_text=" was found in a field near the" # From transformers.

cmake --install "$build_directory" --prefix prefix >/dev/null
generators=TGZ
if command -v dpkg-shlibdeps >/dev/null && command -v file >/dev/null; then generators+=";DEB"; fi
cpack --config "$build_directory/CPackConfig.cmake" -G "$generators" -B "$work_directory/packages" >/dev/null
mkdir tar && tar -xzf packages/*.tar.gz -C tar --strip-components=1
binaries=(prefix/bin/gpt2 tar/bin/gpt2)
if [[ $generators == *DEB ]]; then dpkg-deb -x packages/*.deb deb && binaries+=(deb/usr/bin/gpt2); fi
for binary in "${binaries[@]}"; do
  assert_equal "$("$binary" generate "The dog" -n 7 --temperature 0 -q)" "The dog$expected_text"
done

# shellcheck source=/dev/null
source prefix/share/bash-completion/completions/gpt2
list_completions() {
  COMP_WORDS=(gpt2 "$@") COMP_CWORD=$#
  _gpt2 prefix/bin/gpt2 "${COMP_WORDS[$#]}" "${COMP_WORDS[$# - 1]}" && echo "${COMPREPLY[*]}"
}
assert_equal "$(list_completions gen)" generate
assert_equal "$(list_completions generate --temp)" --temperature
assert_equal "$(list_completions score --by w)" word
assert_equal "$(list_completions score --by = w)" word

build_and_run_example() {
  cmake -S "$source_directory/tests/package/example" -B "$@" >/dev/null
  cmake --build "$1" --parallel "$(getconf _NPROCESSORS_ONLN)" >/dev/null
  assert_equal "$("$1/example")" "$expected_text"
}
build_and_run_example found -DCMAKE_PREFIX_PATH="$work_directory/prefix"

git init -q -b main repository
cp -r "$source_directory"/{CMakeLists.txt,include,src,third_party} repository
git -C repository add .
git -C repository -c user.name=test -c user.email=test@example.invalid -c commit.gpgsign=false commit -qm copy
build_and_run_example fetched -DGPT2_URL="file://$work_directory/repository"

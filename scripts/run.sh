#!/usr/bin/env bash
# Builds build/gpt2 if it is out of date, and runs it with these arguments.
set -euo pipefail
script_path=$0 # Resolve symlinks, such as one in ~/bin.
while [[ -L $script_path ]]; do
  link=$(readlink "$script_path")
  if [[ $link == /* ]]; then script_path=$link; else script_path=$(dirname "$script_path")/$link; fi
done
# shellcheck source=scripts/setup.sh
source "$(dirname "$script_path")/setup.sh"

stamp=$root/build/.built
if [[ ! -x $root/build/gpt2 || ! -e $stamp ||
  -n $(find "$root"/{src,include,third_party,CMakeLists.txt} -newer "$stamp" -print -quit) ]]; then
  install_missing "${build_dependencies[@]}"
  build_target "$root/build" gpt2_cli -DCMAKE_BUILD_TYPE=Release
  touch "$stamp"
fi
exec "$root/build/gpt2" "$@"

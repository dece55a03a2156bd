# shellcheck shell=bash
# Sourced first by the scripts. Sets $root to the top of the source tree.
set -euo pipefail

root=$(readlink -f "$(dirname "${BASH_SOURCE[0]}")/../..")
readonly root

die() {
  echo "${0##*/}: $*" >&2
  exit 1
}

heading() {
  if [ -t 1 ]; then printf '\n\e[1m%s\e[0m\n' "$*"; else printf '\n== %s\n' "$*"; fi
}

# shellcheck source=scripts/lib/packages.sh
. "$root/scripts/lib/packages.sh"

# Unity builds parse the heavy headers once for many files, which makes a cold build several times faster.
configure() { # FOLDER [CMAKE OPTION...]
  local generator=(-G Ninja) strict=OFF
  [ ! -e "$1/CMakeCache.txt" ] || generator=()
  [ "${CI-}" != true ] || strict=ON
  cmake -S "$root" -B "$1" "${generator[@]}" --log-level=WARNING --no-warn-unused-cli -DKUBENET_WERROR=$strict \
    -DCMAKE_UNITY_BUILD=ON -DCMAKE_UNITY_BUILD_BATCH_SIZE=64 "${@:2}" > /dev/null
}

compile() { # FOLDER [TARGET...]
  cmake --build "$1" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" ${2:+--target "${@:2}"}
}

# Tests spend much of their time waiting for the kernel, so more of them run than there are cores.
run_tests() { # FOLDER [CTEST OPTION...]
  ctest --test-dir "$1" --output-on-failure --no-tests=error --progress \
    --parallel "${CTEST_PARALLEL_LEVEL:-$((2 * $(nproc)))}" "${@:2}"
}

build_e2e_tests() {
  need_packages "${build_packages[@]}" "${test_packages[@]}"
  configure "$root/build" -DCMAKE_BUILD_TYPE=Release -DBUILD_TESTING=ON
  compile "$root/build" e2e_tests
}

# Makes a folder into a root in which these commands run.
copy_busybox() { # FOLDER COMMAND...
  local busybox file
  busybox=$(command -v busybox)
  install -D "$busybox" "$1/bin/busybox"
  for file in $(ldd "$busybox" 2> /dev/null | grep -o '/[^ ]*'); do install -D "$file" "$1$file"; done
  for file in "${@:2}"; do ln -s busybox "$1/bin/$file"; done
}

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
    -DCMAKE_UNITY_BUILD=ON -DCMAKE_UNITY_BUILD_BATCH_SIZE=24 "${@:2}" > /dev/null
}

compile() { # FOLDER [TARGET...]
  cmake --build "$1" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" ${2:+--target "${@:2}"}
}

# Tests spend much of their time waiting for the kernel, so more of them run than there are cores.
run_tests() { # FOLDER [CTEST OPTION...]
  ctest --test-dir "$1" --parallel "${CTEST_PARALLEL_LEVEL:-$((2 * $(nproc)))}" \
    --output-on-failure --no-tests=error --progress "${@:2}"
}

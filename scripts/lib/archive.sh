# shellcheck shell=bash disable=SC2034,SC2154
# What the package and the image share. The same binaries always give the same bytes.

# shellcheck source=scripts/lib/target.sh
. "$root/scripts/lib/target.sh"

# Sets $work to a folder that goes when the script ends.
start_packing() {
  need_packages "${packaging_packages[@]}"
  : "${SOURCE_DATE_EPOCH:=$(git -C "$root" log -1 --format=%ct 2> /dev/null || stat -c %Y "$root/CMakeLists.txt")}"
  export SOURCE_DATE_EPOCH LC_ALL=C
  umask 022
  work=$(mktemp -d)
  trap 'rm -rf "$work"' EXIT
}

# Selects the target that these programs were built for, and sets $version.
select_programs() { # BIN_FOLDER
  [[ -x $1/kubenet && -x $1/kubenetctl ]] || die "$1 lacks kubenet or kubenetctl; run scripts/build"
  select_target "$(architecture_of "$1/kubenetctl")"
  version=$(run_on_target "$1/kubenetctl" --version)
  version=${version##* }
}

# Writes a tar archive to standard output.
pack() { # FOLDER ENTRY...
  tar --create --directory "$1" --sort=name --owner=0 --group=0 --numeric-owner --mtime="@$SOURCE_DATE_EPOCH" "${@:2}"
}

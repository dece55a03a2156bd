# shellcheck shell=bash disable=SC2034,SC2154
# What the package and the image share. The same binaries always give the same bytes.

# Sets $version, and $work to a folder that goes when the script ends.
start_packing() { # BIN_FOLDER
  [[ -x $1/kubenet && -x $1/kubenetctl ]] || die "$1 lacks kubenet or kubenetctl; run scripts/build"
  version=$("$1/kubenetctl" --version)
  version=${version##* }
  : "${SOURCE_DATE_EPOCH:=$(git -C "$root" log -1 --format=%ct 2> /dev/null || stat -c %Y "$root/CMakeLists.txt")}"
  export SOURCE_DATE_EPOCH LC_ALL=C
  umask 022
  work=$(mktemp -d)
  trap 'rm -rf "$work"' EXIT
}

# Writes a tar archive to standard output.
pack() { # FOLDER ENTRY...
  tar --create --directory "$1" --sort=name --owner=0 --group=0 --numeric-owner --mtime="@$SOURCE_DATE_EPOCH" "${@:2}"
}

# The machine as Go names it, and with Go the image format and the CNI archives.
go_architecture() {
  case $(uname -m) in
    x86_64) echo amd64 ;;
    aarch64) echo arm64 ;;
    armv*) echo arm ;;
    *) uname -m ;;
  esac
}

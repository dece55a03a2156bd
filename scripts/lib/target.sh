# shellcheck shell=bash disable=SC2034,SC2154
# The architecture to build or pack for, named as Debian, Go and the image format name it. This machine's own uses
# its installed libraries, and another those in build/ARCHITECTURE/sysroot.

readonly architectures=(amd64 arm64)

own_architecture() {
  case $(uname -m) in
    x86_64) echo amd64 ;;
    aarch64) echo arm64 ;;
    armv*) echo arm ;;
    *) uname -m ;;
  esac
}

architecture_of() { # PROGRAM
  case $(LC_ALL=C readelf --file-header "$1") in
    *X86-64*) echo amd64 ;;
    *AArch64*) echo arm64 ;;
    *) own_architecture ;;
  esac
}

# Provides the tools and libraries, and sets:
#   $architecture  the argument
#   $target_build  the folder of its release build
#   $sysroot       what precedes the paths of its libraries and of dpkg's database
#   $tool_prefix   what precedes the names of its binutils
#   $processor     its name in QEMU and the compilers; empty for this machine's own
select_target() { # ARCHITECTURE
  architecture=$1 target_build=$root/build sysroot='' tool_prefix='' processor=''
  case $1 in
    "$(own_architecture)") return ;;
    amd64) processor=x86_64 ;;
    arm64) processor=aarch64 ;;
    *) die "cannot build for \"$1\"; the architectures are: ${architectures[*]}" ;;
  esac
  target_build=$root/build/$1 sysroot=$root/build/$1/sysroot tool_prefix=$processor-linux-gnu-
  need_packages "g++-${processor/_/-}-linux-gnu" qemu-user
  "$root/scripts/lib/unpack-packages" "$1" "$sysroot" libc6-dev "${library_packages[@]}"
}

run_on_target() { # PROGRAM [ARGUMENT...]
  if [ -z "$processor" ]; then "$@"; else "qemu-$processor" -L "$sysroot" "$@"; fi
}

# Prints the paths, below $sysroot, of the shared libraries that these programs load.
libraries_of() { # PROGRAM...
  local program loader listed
  for program; do
    loader=$(LC_ALL=C readelf --program-headers "$program" | grep -oP 'interpreter: \K[^]]+')
    listed=$(run_on_target "$sysroot$loader" --list "$(realpath "$program")") || die "$program lacks a library"
    grep -oP '/\S+(?= \(0x)' <<< "${listed//"$sysroot"/}"
  done | sort -u
}

query_target_packages() { # DPKG-QUERY ARGUMENT...
  dpkg-query --admindir="$sysroot/var/lib/dpkg" "$@"
}

# shellcheck shell=bash
# Keeps a script off the host's network and out of its CNI folders.

# Hides a folder under a writable one with the same entries.
shadow_folder() { # FOLDER
  local original entry copy
  original=$(mktemp -d -p /run)
  mount --rbind "$1" "$original"
  mount -t tmpfs -o mode=755 sandbox "$1"
  while IFS= read -r -d '' entry; do
    copy=$1/${entry##*/}
    if [ -L "$entry" ]; then
      cp --no-dereference "$entry" "$copy"
    else
      if [ -d "$entry" ]; then mkdir "$copy"; else : > "$copy"; fi
      mount --rbind "$entry" "$copy"
    fi
  done < <(find "$original" -mindepth 1 -maxdepth 1 -print0)
}

# Mounts an empty folder there, and creates nothing on the host where there is none.
empty_folder() { # FOLDER
  if [ ! -d "$1" ]; then
    shadow_folder "${1%/*}"
    mkdir "$1"
  fi
  mount -t tmpfs -o mode=755 sandbox "$1"
}

# Runs this script anew in network and mount namespaces of its own, as root of a user namespace if need be.
# Returns in that second run, with /run and the CNI folders empty.
enter_sandbox() { # ARGUMENT...
  local folder isolate=(unshare --net --mount)
  if [ "${KUBENET_SANDBOX-}" != $$ ]; then
    # In two steps, or the network's files in /proc would belong to the host's root.
    "${isolate[@]}" true 2> /dev/null || isolate=(unshare --map-root-user "${isolate[@]}")
    "${isolate[@]}" true || die "this needs root, or user namespaces"
    KUBENET_SANDBOX=$$ exec "${isolate[@]}" "$BASH" "$0" "$@"
  fi
  PATH=$PATH:/usr/sbin:/sbin
  for folder in /run /var/lib/cni /etc/cni /opt/cni; do empty_folder $folder; done
}

in_sandbox() {
  [ "${KUBENET_SANDBOX-}" = $$ ]
}

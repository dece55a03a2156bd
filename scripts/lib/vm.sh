# shellcheck shell=bash
# A machine that QEMU emulates in software, with no network device and a folder of this one as its read-only root.

# Adds to a folder that has busybox just enough to mount that root and run a command there, as the first process.
pack_initramfs() { # STAGE KERNEL_TREE RELEASE COMMAND...
  local stage=$1 module
  mkdir "$stage/host"
  {
    echo '#!/bin/busybox sh'
    for module in $(modprobe --dirname "$2" --set-version "$3" --show-depends --all virtio_pci 9pnet_virtio 9p |
      awk '$1 == "insmod" && !seen[$2]++ { print $2 }'); do
      cp "$module" "$stage"
      echo "/bin/busybox insmod ${module##*/}"
    done
    echo '/bin/busybox mount -t 9p -o ro,trans=virtio,cache=loose,msize=512000 host /host'
    echo "exec /bin/busybox switch_root /host /usr/bin/env PATH=/usr/bin:/bin $(printf '%q ' "${@:4}")"
  } > "$stage/init"
  chmod +x "$stage/init"
  (cd "$stage" && find . | cpio --quiet --create --format newc)
}

# Fails unless the guest prints a line that starts with "all passed". FOLDER holds initramfs.cpio.
run_guest() { # FOLDER KERNEL ROOT CONSOLE QEMU_COMMAND...
  "${@:5}" -accel tcg -m 2G -nodefaults -nic none -display none -serial stdio -no-reboot \
    -kernel "$2" -initrd "$1/initramfs.cpio" -append "console=$4 loglevel=3 panic=-1 mitigations=off" \
    -virtfs "local,path=${3//,/,,},mount_tag=host,security_model=none,readonly=on,multidevs=remap" < /dev/null |
    tee "$1/console.log"
  grep -q '^all passed' "$1/console.log" || die "failed; the console is in $1/console.log"
}

# The guest's first steps. It powers off when the script ends.
boot_guest() {
  (($$ == 1)) || die "--guest is for the virtual machine"
  mount -t proc proc /proc
  mount -t sysfs sysfs /sys
  mount -t devtmpfs dev /dev
  mount -t tmpfs run /run
  ln -s /proc/self/fd /dev/fd
  trap 'echo o > /proc/sysrq-trigger; sleep 60' EXIT
  uname -srm
}

#!/bin/sh
# Assembles libguestfs's appliance in ./appliance, around the guests' kernel: the
# host's may be unreadable or absent.  images/delta/inspect.c runs this in a
# mount namespace of its own.
#
# Usage: vmctl-make-appliance KERNEL-FOLDER
set -eu

for recipe in /usr/lib/x86_64-linux-gnu/guestfs/supermin.d /usr/lib64/guestfs/supermin.d \
  /usr/lib/guestfs/supermin.d; do
  [ -d "$recipe" ] && break
done

# supermin wants this folder to exist, although it takes nothing from it.
if [ ! -d /usr/lib/modules ]; then
  mkdir -p added/modules
  mount -t overlay -o lowerdir=added:/usr/lib overlay /usr/lib
fi

# It also cannot take every folder name, so it is given names by way of procfs.
# Newer xz sandboxes itself, and can then see only its own entries there.
ln -s "$1" kernel
exec 9<.
here=/proc/self/fd/9
TMPDIR=$here/ SUPERMIN_KERNEL=$here/kernel/vmlinux SUPERMIN_MODULES=$here/kernel/modules \
  SUPERMIN_KERNEL_VERSION=$(cat kernel/release) \
  supermin --build --format ext2 --copy-kernel --host-cpu x86_64 "$recipe" -o "$here/appliance"
: >appliance/README.fixed

# In here root's files seem to be nobody's, and a mount that is setuid to nobody
# cannot mount.
for program in /bin/mount /bin/umount /usr/bin/mount /usr/bin/umount; do
  echo "set_inode_field $program uid 0"
done | debugfs -w -f - appliance/root >/dev/null 2>&1

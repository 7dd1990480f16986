#!/bin/sh
# Fetches Debian's cloud kernel, needing no privilege.  images/base/kernel.c
# runs this in a folder that holds apt.conf and sources.list.  It leaves there:
#
#   package.deb       what was fetched, checked by apt against Debian's signature
#   kernel/release    as `uname -r` prints it
#   kernel/vmlinuz    as packaged
#   kernel/vmlinux    uncompressed, for QEMU's PVH entry
#   kernel/modules/   what belongs in /lib/modules/RELEASE
#   kernel/early/     NN-name.ko: each MODULE and what it needs, in loading order
#
# Usage: vmctl-fetch-kernel MODULE...
set -eu
umask 022

# apt's settings cannot quote every folder name, so they name this one by procfs.
here=/proc/$$/cwd
mkdir -p apt/etc/apt/apt.conf.d apt/etc/apt/preferences.d \
  apt/var/lib/apt/lists/partial apt/var/cache/apt/archives/partial
mv sources.list apt/etc/apt
: >apt/status
cat >>apt.conf <<END
Dir "$here/apt";
Dir::State::status "$here/apt/status";
APT::Architecture "amd64";
APT::Architectures "amd64";
APT::Sandbox::User "$(id -un)";
Acquire::Languages "none";
END
export APT_CONFIG="$here/apt.conf"

apt-get update --error-on=any
package=$(apt-cache depends linux-image-cloud-amd64 |
  sed -n 's/^ *Depends: \(linux-image-.*\)/\1/p')
apt-get download "$package"
mv "$package"_*.deb package.deb
dpkg-deb --extract package.deb tree

release=${package#linux-image-}
mkdir -p kernel/early
printf %s "$release" >kernel/release
cp "tree/boot/vmlinuz-$release" kernel/vmlinuz

# Fields of the x86 boot protocol: setup_sects, payload_offset, payload_length.
# The payload's last four bytes are its uncompressed size.
field() {
  od -An -j "$1" -N "$2" -t "u$2" kernel/vmlinuz
}
start=$((($(field 497 1) + 1) * 512 + $(field 584 4)))
tail -c "+$((start + 1))" kernel/vmlinuz | head -c "$(($(field 588 4) - 4))" |
  zstd -dq >kernel/vmlinux

[ -e tree/lib ] || ln -s usr/lib tree/lib
depmod --basedir "$here/tree" --config /dev/null "$release"
modprobe --dirname "$here/tree" --set-version "$release" --config /dev/null \
  --show-depends --all "$@" >needed
awk '$1 == "insmod" && !seen[$2]++ { printf "%02d %s\n", ++n, $2 }' needed |
  while read -r number path; do
    name=$number-$(basename "$path" .xz)
    xz -dc <"$path" >"kernel/early/$name"
  done
mv "tree/lib/modules/$release" kernel/modules

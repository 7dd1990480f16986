#!/bin/sh
# Makes the base image's file system.  images/base/base.c runs this as root of
# new mount and PID namespaces, in a folder that holds:
#
#   apt.conf, sources.list    how the host reaches Debian's archive
#   guest.sources             the same archive as the guest is to see it
#   pnpm.tgz, uv.whl          downloads whose hashes have been checked
#
# Usage: vmctl-build-base SUITE PACKAGE,... MKE2FS-COMMAND...
set -eu

suite=$1
packages=$2
shift 2
umask 022

# The tree lives in memory, in this namespace only.  So a build that is killed
# leaves no files of subordinate IDs, which the user could not delete, and apt's
# own user need not enter the owner-only state folder.  The working folder stays
# within reach even if this mount covers its path.
mount -t tmpfs -o mode=1777,size=8g vmctl-build /tmp
export TMPDIR=/tmp
root=/tmp/root
cp apt.conf sources.list /tmp

(
  cd /tmp
  mmdebstrap --verbose --mode=root --variant=apt --architectures=amd64 \
    --include="$packages" --aptopt=/tmp/apt.conf \
    --dpkgopt='path-exclude=/usr/share/doc/*' \
    --dpkgopt='path-include=/usr/share/doc/*/copyright' \
    --dpkgopt='path-exclude=/usr/share/locale/*' \
    "$suite" "$root" - <sources.list
)

put() {
  mkdir -p "$root${1%/*}"
  cat >"$root$1"
}

# Nothing of the host may stay, nor anything that must differ between machines.
rm -f "$root"/etc/apt/apt.conf.d/99mmdebstrap "$root"/etc/apt/sources.list \
  "$root"/etc/apt/sources.list.d/* "$root"/etc/ssh/ssh_host_* \
  "$root"/etc/resolv.conf "$root"/var/lib/systemd/random-seed \
  "$root"/var/lib/systemd/credential.secret
find "$root/dev" -mindepth 1 -delete
put /etc/machine-id </dev/null
put /etc/resolv.conf </dev/null
echo vmctl | put /etc/hostname
put /etc/apt/sources.list.d/debian.sources <guest.sources
echo 'Acquire::Languages "none";' | put /etc/apt/apt.conf.d/50vmctl-base

# vmctl starts sshd for each connection, with keys of its own.
find "$root/etc/systemd/system" -type l -name 'ssh*' -delete

# The VM is the isolation that PEP 668 asks for.  Both tools install into the
# home folder, which needs no sudo and outlives an upgrade.
printf '[global]\nbreak-system-packages = true\n' | put /etc/xdg/pip/pip.conf
# shellcheck disable=SC2016 # npm expands it
echo 'prefix=${HOME}/.local' | put /etc/npmrc
echo 'prefix=/usr/local' | put /root/.npmrc

# Clients with a store of their own, such as Java, fill it from here when they
# are installed.  The file is the VM's own authority, written at each start.
ln -s /run/vmctl/ca.pem "$root/usr/local/share/ca-certificates/vmctl.crt"
ln -s /usr/local/share/ca-certificates/vmctl.crt "$root/etc/ssl/certs/vmctl.pem"

pnpm=/usr/local/lib/node_modules/pnpm
mkdir -p "$root$pnpm"
tar -xzf pnpm.tgz -C "$root$pnpm" --strip-components=1 --no-same-owner
for name in pnpm pnpx; do
  chmod 755 "$root$pnpm/bin/$name.cjs"
  ln -s "$pnpm/bin/$name.cjs" "$root/usr/local/bin/$name"
done

cp uv.whl "$root/tmp"
chroot "$root" /usr/bin/python3 -B -m zipfile -e /tmp/uv.whl /tmp/uv
install -m 755 "$root"/tmp/uv/uv-*.data/scripts/* "$root/usr/local/bin"
rm -r "$root/tmp/uv" "$root/tmp/uv.whl"

"$@" -d "$root"

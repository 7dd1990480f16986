#!/bin/bash
# Builds the stock VM that the benchmarks compare with: disk.raw, vmlinuz, initrd.img and key.
# Usage, as root in a mount namespace of its own: build-stock.sh FOLDER SUITE PACKAGE,...
set -eu
top=$(dirname "$(dirname "$(readlink -f "$0")")")
# shellcheck source=scripts/container.sh
. "$top/scripts/container.sh"
cd "$1"
mkdir tree
mount -t tmpfs -o mode=755,size=8g stock tree

mmdebstrap --quiet --mode=root --variant=apt \
    --include="$3,initramfs-tools,linux-image-cloud-amd64,systemd-sysv,udev,zstd" \
    --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
    --essential-hook='mkdir -p tree/etc/initramfs-tools/conf.d' \
    --essential-hook='printf "MODULES=list\nRESUME=none\n" >tree/etc/initramfs-tools/conf.d/small' \
    --customize-hook='printf "virtio_pci\nvirtio_blk\next4\n" >>tree/etc/initramfs-tools/modules' \
    --customize-hook='chroot tree update-initramfs -u' \
    "$2" tree "$(debian_mirror)"

put() {
    mkdir -p "tree${1%/*}"
    cat >"tree$1"
}

# Keys and the machine's ID are made now and the address is static, so that no boot waits for them.
ssh-keygen -q -t ed25519 -N '' -C '' -f key
chroot tree useradd --create-home --shell=/bin/sh --password='*' user
put /home/user/.ssh/authorized_keys <key.pub
tr -d - </proc/sys/kernel/random/uuid | put /etc/machine-id
echo stock | put /etc/hostname
put /etc/systemd/network/wired.network <<END
[Match]
Type=ether
[Network]
Address=10.0.2.15/24
Gateway=10.0.2.2
LinkLocalAddressing=no
END
printf 'UsePAM no\nUseDNS no\n' | put /etc/ssh/sshd_config.d/quick.conf
# Polling SSH through user-mode networking would add its retry delays to the boot.
put /etc/systemd/system/ssh.service.d/announce.conf <<END
[Unit]
After=systemd-networkd.service
[Service]
ExecStartPost=/bin/sh -c 'echo sshd is ready >/dev/ttyS0'
END
chroot tree systemctl --quiet enable systemd-networkd.service
chroot tree systemctl --quiet mask apt-daily.timer apt-daily-upgrade.timer e2scrub_reap.service \
    e2scrub_all.timer dpkg-db-backup.timer systemd-networkd-wait-online.service \
    getty.target systemd-logind.service
touch tree/etc/.updated tree/var/.updated

cp --dereference tree/vmlinuz tree/initrd.img .
mke2fs -q -t ext4 -d tree disk.raw 16G
chmod 644 vmlinuz initrd.img disk.raw

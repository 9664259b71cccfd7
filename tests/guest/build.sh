#!/usr/bin/env bash
# Makes a Debian 13 disk and its kernel in the folder $1, with all that Roost needs but Roost. It needs root.
set -euo pipefail
folder=$(realpath -m "$1")
tree=$folder/tree
packages=(
    linux-image-cloud-amd64 tiny-initramfs systemd-sysv udev dbus libpam-systemd iproute2 procps
    python3-venv nats-server docker.io docker-cli iptables podman crun catatonit uidmap passt busybox-static
)

rm -rf "$folder"
mkdir -p "$folder"
debootstrap --variant=minbase trixie "$tree"

# Nothing that is installed may start on this machine.
printf '#!/bin/sh\nexit 101\n' >"$tree/usr/sbin/policy-rc.d"
chmod +x "$tree/usr/sbin/policy-rc.d"
inside() { unshare --mount --pid --fork --root="$tree" --mount-proc env DEBIAN_FRONTEND=noninteractive "$@"; }
inside apt-get -qq update
inside apt-get -qq install --no-install-recommends -o Dpkg::Options::=--force-unsafe-io "${packages[@]}"
inside apt-get clean
inside systemctl disable nats-server

# This machine's pip fetches the wheels, as it knows the way to them.
.venv/bin/pip wheel --quiet --no-deps --wheel-dir "$tree/wheels" .
.venv/bin/pip download --quiet --python-version 3.13 --only-binary :all: --constraint requirements-dev.txt \
    --dest "$tree/wheels" "$tree"/wheels/roost-*.whl
inside python3 -m venv /opt/roost
inside /opt/roost/bin/pip --isolated install --quiet --no-index --find-links /wheels roost
rm -r "$tree/wheels"

cp "$tree"/boot/vmlinuz-* "$folder/kernel"
mke2fs -q -t ext4 -d "$tree" "$folder/disk" 6G
rm -rf "$tree"
touch "$folder/ready"

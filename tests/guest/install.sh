#!/usr/bin/env bash
# Puts this working tree's Roost, its units and the agent on the disk $1. Run it in a mount namespace of its own.
set -euo pipefail
root=$(mktemp -d)
mount -o loop "$1" "$root"
trap 'umount "$root"; rmdir "$root"' EXIT

.venv/bin/pip wheel --quiet --no-deps --wheel-dir "$root/opt/wheel" .
chroot "$root" sh -c '/opt/roost/bin/pip --isolated install --quiet --no-index --no-deps --force-reinstall /opt/wheel/*'
install -m 644 deploy/*.service tests/guest/agent.service "$root/etc/systemd/system/"
install -m 644 tests/guest/agent.py "$root/opt/"
echo guest >"$root/etc/hostname"
echo 127.0.0.1 localhost guest >"$root/etc/hosts"
systemctl --quiet --root "$root" enable agent
# Under emulation these would only cost time.
systemctl --quiet --root "$root" mask getty.target serial-getty@.service timers.target ldconfig.service \
    systemd-{udevd,udev-trigger,udev-load-credentials,hwdb-update,journal-catalog-update,pstore}.service \
    systemd-udevd-{control,kernel}.socket modprobe@.service netavark-dhcp-proxy.{service,socket}
touch "$root"/{etc,var}/.updated

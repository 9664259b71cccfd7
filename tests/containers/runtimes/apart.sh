#!/usr/bin/env bash
# Runs a command in namespaces of its own, with loopback for its only network. Whatever Podman makes or
# starts goes with them, and no test can reach a real registry. It needs root.
exec unshare --mount --net --pid --fork --kill-child --mount-proc bash -euc '
    ip link set lo up
    mount -t tmpfs -o mode=755 tmpfs /run
    mkdir -p /var/lib/containers
    mount -t tmpfs tmpfs /var/lib/containers
    # crun refuses a host that shows it both versions of cgroups.
    if mountpoint -q /sys/fs/cgroup/unified; then umount /sys/fs/cgroup/unified; fi
    # This shell stays, to reap orphans.
    IN_OWN_NAMESPACES=1 "$@" || exit
' apart "$@"

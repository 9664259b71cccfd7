#!/usr/bin/env bash
# Makes $1/base.tar from Debian's packages, to stand in for the Dockerfile's base image. It needs root.
# It gets this machine's way to apt's and pip's servers, so that the Dockerfile is built unchanged.
set -euo pipefail
folder=$(realpath -m "$1")
tree=$folder/tree

rm -rf "$folder"
mkdir -p "$folder"
# shellcheck disable=SC2016
mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep '/debian/$' | sed -n 1p || true)
unshare --mount debootstrap --variant=minbase trixie "$tree" ${mirror:+"$mirror"}

# As in Debian's own image, there are no lists of packages, and installing one starts no service.
rm -rf "$tree"/var/lib/apt/lists/* "$tree"/var/cache/apt/archives/*.deb
printf '#!/bin/sh\nexit 101\n' >"$tree/usr/sbin/policy-rc.d"
chmod +x "$tree/usr/sbin/policy-rc.d"
echo force-unsafe-io >"$tree/etc/dpkg/dpkg.cfg.d/unsafe-io"

apt-config dump Acquire::http Acquire::Check-Date Acquire::Check-Valid-Until >"$tree/etc/apt/apt.conf.d/machine"
{
    echo '[global]'
    if [ -n "${PIP_INDEX_URL-}" ]; then echo "index-url = $PIP_INDEX_URL"; fi
    if [ -n "${PIP_DEFAULT_TIMEOUT-}" ]; then echo "timeout = $PIP_DEFAULT_TIMEOUT"; fi
    if [ -n "${PIP_CERT-}" ]; then
        cp "$PIP_CERT" "$tree/etc/pip.crt"
        echo 'cert = /etc/pip.crt'
    fi
} >"$tree/etc/pip.conf"

tar --create --file "$folder/base.tar" --directory "$tree" .
rm -rf "$tree"
touch "$folder/ready"

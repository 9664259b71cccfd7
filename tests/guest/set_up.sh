#!/usr/bin/env bash
# Runs in the guest: a head that keeps users apart and has Podman, and a machine `node` that has Docker.
set -euo pipefail
# Debian gives her a range in /etc/subuid, as it does anyone.
useradd --create-home alice
useradd --system --groups docker carrier

mkdir -p /tmp/image/bin /etc/roost /etc/systemd/system/roost-worker.service.d
cp /bin/busybox /tmp/image/bin/
for program in cat dd id ls sh sleep; do ln -s busybox "/tmp/image/bin/$program"; done
echo from the image >/tmp/image/greeting
tar -C /tmp/image -cf /opt/image.tar .

# One process for all services starts far sooner under emulation.
cat >/etc/roost/head.env <<END
UP_OPTIONS=--shared 127.0.0.1
ROOST_MACHINE=head
ROOST_SPLIT_SERVICES=false
ROOST_CPUS=4
END
cat >/etc/roost/worker.env <<END
ROOST_MACHINE=node
ROOST_CPUS=4
ROOST_TRUST_USERS=true
ROOST_GPUS='[{"Id": "GPU-absent"}]'
ROOST_CONTAINER_RUNTIMES='["docker"]'
END
# As docs/deploying.md has it.
cat >/etc/systemd/system/roost-worker.service.d/account.conf <<END
[Service]
User=carrier
StateDirectory=roost-worker
END

# pasta, which gives rootless containers their network, fails on a host that has no network card.
printf '[containers]\nnetns = "host"\n' >/etc/containers/containers.conf

docker import --change 'ENV PATH=/bin' /opt/image.tar tools

# A pool of three heads and two workers. See docs/deploying.md.
name: roost

x-host: &host
  # No image of this name is ever to be taken from a registry.
  image: roost
  pull_policy: never
  init: true
  restart: unless-stopped
  # Time for running jobs to be evicted.
  stop_grace_period: 2m

x-head: &head
  <<: *host
  depends_on:
    image: {condition: service_completed_successfully}
  environment:
    ROOST_CPUS: "0"

x-worker: &worker
  <<: *host
  command: [worker]
  # Workers stop first, at `down` and for a new image, while the heads can still store their jobs' checkpoints.
  depends_on:
    image: {condition: service_completed_successfully, restart: true}
    head1: {condition: service_started}
    head2: {condition: service_started}
    head3: {condition: service_started}
  environment:
    ROOST_CPUS: "2"
    ROOST_MEMORY: 4GB
    ROOST_SHARED_FILES: "true"

# A head's token holds all the pool's secrets, so no worker mounts head-tokens.
services:
  # It builds the image, and ends at once.
  image:
    image: roost
    pull_policy: never
    build: .
    entrypoint: ["true"]

  head1:
    <<: *head
    hostname: head1
    command: [first-head, "head1,head2,head3"]
    volumes:
      - head1:/var/lib/roost
      - users:/home
      - head-tokens:/run/roost/heads
      - join-token:/run/roost/workers

  head2:
    <<: *head
    hostname: head2
    command: [head, "2"]
    volumes:
      - head2:/var/lib/roost
      - users:/home
      - head-tokens:/run/roost/heads:ro

  head3:
    <<: *head
    hostname: head3
    command: [head, "3"]
    volumes:
      - head3:/var/lib/roost
      - users:/home
      - head-tokens:/run/roost/heads:ro

  worker1:
    <<: *worker
    hostname: worker1
    volumes:
      - worker1:/var/lib/roost
      - worker1-scratch:/var/lib/roost-scratch
      - users:/home
      - join-token:/run/roost/workers:ro

  worker2:
    <<: *worker
    hostname: worker2
    volumes:
      - worker2:/var/lib/roost
      - worker2-scratch:/var/lib/roost-scratch
      - users:/home
      - join-token:/run/roost/workers:ro

volumes:
  head1:
  head2:
  head3:
  worker1:
  worker1-scratch:
  worker2:
  worker2-scratch:
  users:
  head-tokens:
  join-token:

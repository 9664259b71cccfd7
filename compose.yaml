# A pool of three heads and two workers. See docs/deploying.md.
name: roost

x-host: &host
  build: .
  init: true
  restart: unless-stopped
  # Time for running jobs to be evicted.
  stop_grace_period: 2m

x-head: &head
  <<: *host
  environment:
    ROOST_CPUS: "0"

x-worker: &worker
  <<: *host
  command: [worker]
  environment:
    ROOST_CPUS: "2"
    ROOST_MEMORY: 4GB
    ROOST_SHARED_FILES: "true"

# A head's token holds all the pool's secrets, so no worker mounts head-tokens.
services:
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
      - users:/home
      - join-token:/run/roost/workers:ro

  worker2:
    <<: *worker
    hostname: worker2
    volumes:
      - worker2:/var/lib/roost
      - users:/home
      - join-token:/run/roost/workers:ro

volumes:
  head1:
  head2:
  head3:
  worker1:
  worker2:
  users:
  head-tokens:
  join-token:

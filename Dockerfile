# Debian 13 has a nats-server that is new enough for several heads. See docs/deploying.md.
FROM debian:13-slim

RUN apt-get update \
    && apt-get install --yes --no-install-recommends nats-server python3-venv \
    && rm -rf /var/lib/apt/lists/*

RUN --mount=target=/src python3 -m venv /opt/roost && /opt/roost/bin/pip install --no-cache-dir /src
COPY deploy/roost-container /opt/roost/bin/

ENV PATH=/opt/roost/bin:$PATH
ENV ROOST_HOME=/var/lib/roost
ENTRYPOINT ["roost-container"]

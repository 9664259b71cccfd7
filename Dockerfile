# Debian 13 has a nats-server that is new enough for several heads. See docs/deploying.md.
FROM debian:13-slim AS system
RUN apt-get update \
    && apt-get install --yes --no-install-recommends nats-server python3-venv \
    && rm -rf /var/lib/apt/lists/*

# The source is copied, since some builders do not notice when a mounted folder has changed.
FROM system AS installed
COPY . /src
RUN python3 -m venv /opt/roost && /opt/roost/bin/pip install --no-cache-dir /src

FROM system
COPY --from=installed /opt/roost /opt/roost
COPY deploy/roost-container /opt/roost/bin/
# A login shell begins with an environment of its own.
RUN echo 'PATH=/opt/roost/bin:$PATH' >/etc/profile.d/roost.sh
ENV PATH=/opt/roost/bin:$PATH
ENV ROOST_HOME=/var/lib/roost
ENTRYPOINT ["roost-container"]

# Add your users' accounts here, each with a uid that will not change.

# docs/deployment.md describes the image, and how to build it.

FROM docker.io/library/rust:1.95-bookworm AS compile
WORKDIR /src
# Build the dependencies around an empty program first, so that their layer is kept until the manifest
# or the lock file changes. The tests and benchmarks are not copied, so they leave the manifest.
COPY Cargo.toml Cargo.lock ./
COPY .cargo .cargo
RUN sed -i '/^\[\[\(test\|bench\)\]\]/,/^$/d' Cargo.toml \
    && mkdir src && echo 'fn main() {}' >src/main.rs && touch src/lib.rs \
    && cargo build --release --locked
COPY release/compile release/
COPY src src
# The copied files may be older than the empty ones, and Cargo goes by their times.
RUN touch src/main.rs src/lib.rs && release/compile "$(uname -m)" /src/ottla

# `--build-context rootfs=DIR` replaces this stage with what docker/lay-out wrote to DIR/rootfs. The
# compile stage is then skipped too, because only this stage uses it.
FROM docker.io/library/debian:bookworm-slim AS rootfs
RUN apt-get update && apt-get install --yes --no-install-recommends bash-static busybox-static
COPY LICENSE /src/
COPY docker /src/docker
COPY --from=compile /src/ottla /src/
RUN /src/docker/lay-out /src/ottla /rootfs

FROM scratch
COPY --from=rootfs /rootfs/ /
ENV PATH=/usr/local/bin:/usr/bin:/usr/sbin OTTLA_IN_CONTAINER=true
USER 1000:0
WORKDIR /home/appuser
VOLUME /var/lib/kafka/data
EXPOSE 9092 9404
# Swarm resolves a container's name only while it is healthy, so a node of a cluster must count as
# healthy before it has found the others.
HEALTHCHECK --interval=5s --timeout=5s --start-period=60s CMD ["ottla", "health", "--live-in-cluster"]
STOPSIGNAL SIGTERM
ENTRYPOINT ["/usr/bin/entrypoint"]
CMD ["serve"]

# docs/deployment.md describes the image, and how to build it.

FROM docker.io/library/rust:1.95-bookworm AS compile
WORKDIR /src
COPY . .
RUN cargo rustc --release --locked --bin ottla -- -C target-feature=+crt-static

# `--build-context rootfs=DIR` replaces this stage with what docker/lay-out wrote to DIR/rootfs. The
# compile stage is then skipped too, because only this stage uses it.
FROM docker.io/library/debian:bookworm-slim AS rootfs
RUN apt-get update && apt-get install --yes --no-install-recommends bash-static busybox-static
COPY LICENSE /src/
COPY docker /src/docker
COPY --from=compile /src/target/release/ottla /src/
RUN /src/docker/lay-out /src/ottla /rootfs

FROM scratch
COPY --from=rootfs /rootfs/ /
ENV PATH=/usr/local/bin:/usr/bin:/usr/sbin OTTLA_IN_CONTAINER=true
USER 1000:0
WORKDIR /tmp
VOLUME /var/lib/kafka/data
EXPOSE 9092 9404
HEALTHCHECK --interval=5s --timeout=5s --start-period=60s CMD ["ottla", "health"]
STOPSIGNAL SIGTERM
# Not an ENTRYPOINT, so that a container's own command replaces it.
CMD ["ottla", "serve"]

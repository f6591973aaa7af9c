# The name is in full, because Podman and buildah have no default registry.
FROM docker.io/library/rust:1.95-bookworm AS build
# cargo-auditable lists the crates inside the binary, where SBOM tools and scanners find them.
RUN cargo install --locked cargo-auditable@0.7.7
ARG TARGETARCH
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry,sharing=locked \
    --mount=type=cache,target=/src/target,id=waystation-target-$TARGETARCH \
    cargo auditable build --release --locked --package waystation && \
    install -D target/release/waystation /image/usr/local/bin/waystation

# The rest of the image: the libraries that the binary loads, the CA roots, and a user.
RUN ldd /image/usr/local/bin/waystation | grep -o '/[^ ]*' | xargs cp --dereference --parents -t /image && \
    install -D -m 644 /etc/ssl/certs/ca-certificates.crt /image/etc/ssl/certs/ca-certificates.crt && \
    echo 'waystation:x:65532:65532::/:/sbin/nologin' >/image/etc/passwd && \
    echo 'waystation:x:65532:' >/image/etc/group

# Scanners learn from these files which Debian packages the libraries and the roots came from.
RUN mkdir -p /image/var/lib/dpkg && \
    dpkg --status libc6 libgcc-s1 ca-certificates >/image/var/lib/dpkg/status && \
    cp /etc/os-release /etc/debian_version /image/etc/

FROM scratch
LABEL org.opencontainers.image.title="Waystation" \
      org.opencontainers.image.description="A store-and-forward HTTP dispatch hub"
COPY --from=build /image /
ENV PATH=/usr/local/bin
USER 65532:65532
EXPOSE 8080 9090
ENTRYPOINT ["/usr/local/bin/waystation"]

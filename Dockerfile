FROM rust:1.95-bookworm AS build
ARG TARGETARCH
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry,sharing=locked \
    --mount=type=cache,target=/src/target,id=waystation-target-$TARGETARCH \
    cargo build --release --locked --package waystation && \
    install -D target/release/waystation /image/usr/local/bin/waystation

# The rest of the image: the libraries that the binary loads, the CA roots, and a user.
RUN ldd /image/usr/local/bin/waystation | grep -o '/[^ ]*' | xargs cp --dereference --parents -t /image && \
    install -D -m 644 /etc/ssl/certs/ca-certificates.crt /image/etc/ssl/certs/ca-certificates.crt && \
    echo 'waystation:x:65532:65532::/:/sbin/nologin' >/image/etc/passwd && \
    echo 'waystation:x:65532:' >/image/etc/group

FROM scratch
LABEL org.opencontainers.image.title="Waystation" \
      org.opencontainers.image.description="A store-and-forward HTTP dispatch hub"
COPY --from=build /image /
ENV PATH=/usr/local/bin
USER 65532:65532
EXPOSE 8080 9090
ENTRYPOINT ["/usr/local/bin/waystation"]

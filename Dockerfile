# The image that `candor install --registry` builds without Docker. Use it with `--image`.
FROM rust:1.95 AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --package candor && cp target/*/release/candor /candor

FROM scratch
COPY --from=build /candor /candor
USER 65532:65532
ENTRYPOINT ["/candor"]

# The image that `candor install --registry` builds without Docker. Use it with `--image`.
FROM rust:1.95 AS build
# The build fetches the Python and Node packages that it embeds.
RUN apt-get update && apt-get install --yes --no-install-recommends python3-pip npm
WORKDIR /source
COPY . .
RUN cargo build --release --locked --package candor && cp target/*/release/candor /candor

FROM scratch
COPY --from=build /candor /candor
USER 65532:65532
ENTRYPOINT ["/candor"]

# Makes what `cargo xtask dist` does without a container engine: the static binary, and nothing else.
FROM rust:1.95.0-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo xtask dist --native --output /dist \
    && mkdir /out \
    && tar --extract --strip-components=1 --file /dist/dnsxdp-*.tar.gz --directory /out

FROM scratch
COPY --from=build /out/dnsxdp /usr/local/bin/
COPY --from=build /out/LICENSE-* /usr/share/licenses/dnsxdp/
ENV PATH=/usr/local/bin
ENTRYPOINT ["dnsxdp"]

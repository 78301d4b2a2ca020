# muaz with no database drivers. Dockerfile.db differs only in FEATURES. See docs/hosting/README.md.

ARG BUILD_IMAGE=rust:1.95-slim-bookworm
ARG BASE_IMAGE=debian:bookworm-slim

FROM ${BUILD_IMAGE} AS build
ARG FEATURES=""
WORKDIR /src
COPY . .
# cargo goes by files' times, which COPY keeps: without the touch, older sources would get a cached, newer binary.
RUN --mount=type=cache,target=/usr/local/cargo/registry,sharing=locked \
    --mount=type=cache,target=/src/target,sharing=locked \
    find src builtin build.rs -exec touch {} + \
    && cargo build --release --locked --features "${FEATURES}" \
    && cp target/release/muaz /muaz

FROM ${BASE_IMAGE}
# For an agent's shell and connectors, and curl for the health check too.
ARG PACKAGES="ca-certificates curl git openssh-client python3"
# Any UID may be assigned, so any may write the volumes. What muaz makes in them is private to that UID.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ${PACKAGES} \
    && rm -rf /var/lib/apt/lists/* \
    && find / -xdev -type f -perm /6000 -exec chmod a-s {} + \
    && useradd --uid 10001 --user-group --no-create-home --home-dir /data muaz \
    && install -d -m 1777 /data /workspace \
    && git config --system safe.directory /workspace
COPY --from=build /muaz /usr/local/bin/muaz

ENV MUAZ_RUNTIME_DIR=/opt/muaz-runtimes
# Add `embeddings` for the semantic ranker.
ARG RUNTIMES="node uv"
ARG MUAZ_NODE_MIRROR
ARG MUAZ_UV_MIRROR
ARG HF_ENDPOINT
RUN for runtime in ${RUNTIMES}; do MUAZ_STORE=memory muaz runtime install "${runtime}" || exit; done \
    && for program in "${MUAZ_RUNTIME_DIR}"/node-*/bin/node "${MUAZ_RUNTIME_DIR}"/node-*/bin/np[mx] "${MUAZ_RUNTIME_DIR}"/uv-*/uv*; do \
        if [ -e "${program}" ]; then ln -s "${program}" /usr/local/bin/; fi; \
    done

ENV HOME=/data \
    LANG=C.UTF-8 \
    MUAZ_HOME=/data/muaz \
    MUAZ_LOCAL_MODEL_ACCESS=host_gateway \
    PORT=47321
USER 10001:10001
WORKDIR /workspace
VOLUME /data
EXPOSE 47321
HEALTHCHECK --interval=30s --timeout=5s --start-period=10s \
    CMD curl --fail --silent --show-error --noproxy '*' "http://127.0.0.1:${PORT}/healthz"
# As PID 1, muaz reaps orphans and passes signals on.
ENTRYPOINT ["muaz"]
CMD ["gateway", "--host", "0.0.0.0"]

# For the CPU. docs/deployment.md has the arguments for NVIDIA GPUs.
ARG BUILD_IMAGE=debian:bookworm
ARG RUN_IMAGE=debian:bookworm-slim

FROM ${BUILD_IMAGE} AS build
RUN apt-get update \
 && apt-get install -y --no-install-recommends ca-certificates g++ make python3 python3-venv
WORKDIR /src
# The locked libraries come first, so that a change to the sources keeps their layer.
COPY Makefile ./
COPY deps deps
COPY tools/deps.py tools/
RUN make deps
COPY . .
RUN make install PREFIX=/opt/octavo CMAKE_ARGS=-DOCTAVO_TESTS=OFF

FROM ${RUN_IMAGE}
RUN apt-get update \
 && apt-get install -y --no-install-recommends ca-certificates tini \
 && rm -rf /var/lib/apt/lists/* \
 && install -d -o 10001 -g 10001 /cache
COPY --from=build /opt/octavo /opt/octavo
ENV PATH=/opt/octavo/bin:$PATH HF_HOME=/cache
USER 10001:10001
EXPOSE 8000
# Process 1 ignores the signals that it has no handler for, as the server has none while it loads.
ENTRYPOINT ["tini", "--", "octavo", "serve", "--host", "0.0.0.0"]

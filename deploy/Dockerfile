# The hub, the controller, the collector and the gateway. From a checkout: docker build -f deploy/Dockerfile -t edge-hub:0.1.0 .
ARG BASE=node:22-bookworm-slim

FROM ${BASE} AS package
WORKDIR /src
COPY . .
RUN npm pack && tar -xzf edge-hub-*.tgz && chmod -R a+rX package

FROM ${BASE}
# The hub runs `ip` to create the network interface on which pods reach it.
RUN apt-get update && apt-get install -y --no-install-recommends iproute2 && rm -rf /var/lib/apt/lists/*
COPY --from=package /src/package /opt/edge-hub
RUN ln -s /opt/edge-hub/dist/cli/main.js /usr/local/bin/edgehub && edgehub --version
# Only the hub's own pod asks for root.
USER 65532:65532
ENTRYPOINT ["edgehub"]

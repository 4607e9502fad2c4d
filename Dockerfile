# From source:          docker build -t pacer .
# With nothing to pull: make image-files && docker build --target prebuilt -t pacer .
ARG GO_IMAGE=golang:1.26

# With no shell to run mkdir, this is the way to an empty folder.
FROM scratch AS empty
WORKDIR /srv

# 99 is the user of HAProxy's official image. A new volume takes its owner from these folders.
FROM empty AS base
COPY --from=empty --chown=99:99 /srv /etc/haproxy/pacer
COPY --from=empty --chown=99:99 /srv /run/haproxy
USER 99:99
ENTRYPOINT ["/usr/bin/pacer"]
CMD ["--help"]

# Docker's classic builder runs this stage in any build, so bin/image is named by a pattern, which may match nothing.
FROM base AS prebuilt
COPY LICENSE bin/imag[e] /

FROM $GO_IMAGE AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN make image-files

FROM base AS source
COPY --from=build /src/LICENSE /src/bin/image /

# From the root of the checkout: docker build -f deploy/Dockerfile -t idemlock .
FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -o /caddy ./cmd/caddy

# Caddy's own image reads /etc/caddy/Caddyfile. Mount a volume on /data, where
# the local store keeps its outcomes.
FROM caddy:2
COPY --from=build /caddy /usr/bin/caddy

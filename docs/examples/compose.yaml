# pacer as HAProxy's sidecar:
#
#   PACER_MARATHON=http://marathon.mesos:8080 docker compose -f docs/examples/compose.yaml up -d

x-confined: &confined
  user: "99:99"
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-build: &build
  context: ../..
  target: ${PACER_STAGE:-source}

services:
  # Runs at every "up", and keeps the warm state.
  config:
    <<: *confined
    build: *build
    command: [config, --force, --out, /etc/haproxy/pacer, --haproxy-version, "${HAPROXY_VERSION:-3.4}"]
    environment:
      # Only root may listen below 1024, unless the host lowers net.ipv4.ip_unprivileged_port_start.
      - PACER_HTTP_PORT=${PACER_HTTP_PORT:-8080}
      - PACER_HTTPS_PORT=${PACER_HTTPS_PORT:-8443}
      - PACER_BIND
    network_mode: none
    volumes:
      - config:/etc/haproxy/pacer
      # Mounted here first, so that the new volume belongs to user 99.
      - sockets:/run/haproxy

  haproxy:
    <<: *confined
    image: ${HAPROXY_REPOSITORY:-haproxy}:${HAPROXY_VERSION:-3.4}
    entrypoint: [haproxy, -W, -db, -f, /etc/haproxy/pacer]
    # The host's network shows HAProxy each client's own address, which allow lists need.
    network_mode: host
    restart: unless-stopped
    depends_on:
      config: {condition: service_completed_successfully}
    volumes:
      - config:/etc/haproxy/pacer:ro
      - sockets:/run/haproxy

  pacer:
    <<: *confined
    build: *build
    command: [run, --haproxy, /run/haproxy/admin.sock]
    environment:
      - PACER_MARATHON=${PACER_MARATHON:?set it to the URL of Marathon}
      - PACER_GROUP
      - PACER_LISTEN
      - PACER_ZK
    network_mode: host
    restart: unless-stopped
    depends_on:
      config: {condition: service_completed_successfully}
    volumes:
      - config:/etc/haproxy/pacer
      - sockets:/run/haproxy:ro

volumes:
  config:
  sockets:

# A cluster of one ResourceManager and three NodeManagers. See docs/cluster.md.
#
#   docker compose up
#   mr-client submit --rm localhost:8032 wordcount -i README.md -o readme-counts
#   mr-client ui --rm localhost:8032
#
# For a standby RM on PostgreSQL, put COMPOSE_PROFILES=standby in a file .env, and pass --rm localhost:8032,localhost:8033.

x-daemon: &daemon
  image: &image ${MR_IMAGE:-mr:local}
  pull_policy: never
  init: true
  restart: unless-stopped
  security_opt: ["no-new-privileges:true"]
  depends_on:
    setup: { condition: service_completed_successfully }
  logging:
    driver: json-file
    options: { max-size: 10m, max-file: "3" }

# A variable with no value is passed on from your shell, if it is set there.
x-environment: &environment
  AWS_ACCESS_KEY_ID:
  AWS_SECRET_ACCESS_KEY:
  AWS_SESSION_TOKEN:
  AWS_REGION:
  AWS_DEFAULT_REGION:
  AWS_ENDPOINT_URL:
  AWS_ENDPOINT_URL_S3:
  RUST_LOG:
  COMPOSE_PROFILES:

x-health: &health
  interval: 5s
  timeout: 5s
  start_period: 30s

services:
  # Builds the image, makes the cluster's token, copies it to .mr/token, and exits. No other container sees this folder.
  setup:
    image: *image
    pull_policy: never
    build:
      context: .
      dockerfile: deploy/Dockerfile
      args: [MR_RUST_IMAGE, MR_DEBIAN_IMAGE, MR_PYTHON, MR_PREBUILT]
    command: [mr-compose, setup]
    network_mode: none
    # SELinux would otherwise keep it from this folder.
    security_opt: ["label:disable"]
    volumes:
      - token:/etc/mr
      - .:/clone

  rm: &rm
    <<: *daemon
    user: mr-rm
    working_dir: /home/mr-rm
    command: [mr-compose, rm, --listen, "0.0.0.0:8032", --http, "0.0.0.0:${MR_HTTP_PORT:-8088}",
              --state-dir, /var/lib/mr/rm, --store, "${MR_STORE:-/var/lib/mr/store}",
              --config, /etc/mr-settings/rm.toml,
              -D, "mr.web.url=http://${MR_HTTP_BIND:-localhost}:${MR_HTTP_PORT:-8088}"]
    environment:
      <<: *environment
      # With these, mr-rm and `docker compose exec rm mr-client` find the RM and /etc/mr/token.
      MR_RM: localhost:8032
      XDG_CONFIG_HOME: /etc
    ports:
      - "${MR_BIND:-127.0.0.1}:${MR_PORT:-8032}:8032"
      # It is not encrypted, so MR_BIND does not open it.
      - "${MR_HTTP_BIND:-127.0.0.1}:${MR_HTTP_PORT:-8088}:${MR_HTTP_PORT:-8088}"
    volumes:
      - token:/etc/mr:ro
      - ./deploy:/etc/mr-settings:ro,z
      - state:/var/lib/mr/rm
      - socket:/run/postgresql
      - store:/var/lib/mr/store
    healthcheck:
      <<: *health
      test: [CMD, mr-client, health, "127.0.0.1:8032"]

  # COMPOSE_PROFILES=standby adds these two, and has the others use them.
  rm2:
    <<: *rm
    profiles: [standby]
    command: [mr-compose, standby, --listen, "0.0.0.0:8032", --http, "0.0.0.0:${MR_HTTP_PORT_2:-8089}",
              --state-dir, /home/mr-rm/cache, --store, "${MR_STORE:-/var/lib/mr/store}",
              --config, /etc/mr-settings/rm.toml,
              -D, "mr.web.url=http://${MR_HTTP_BIND:-localhost}:${MR_HTTP_PORT_2:-8089}"]
    ports:
      - "${MR_BIND:-127.0.0.1}:${MR_PORT_2:-8033}:8032"
      - "${MR_HTTP_BIND:-127.0.0.1}:${MR_HTTP_PORT_2:-8089}:${MR_HTTP_PORT_2:-8089}"

  # It has no network, so only the RMs reach it, by its socket.
  postgres:
    image: ${MR_IMAGE:-mr:local}-postgres
    pull_policy: never
    profiles: [standby]
    build:
      context: deploy
      dockerfile: postgres.Dockerfile
      args: [MR_DEBIAN_IMAGE]
    restart: unless-stopped
    network_mode: none
    volumes:
      - database:/var/lib/postgresql
      - socket:/run/postgresql

  nm:
    <<: *daemon
    deploy: { replicas: 3 }
    # 2560 MB hold two tasks of the default size, or an ApplicationMaster and one.
    command: [mr-compose, nm, --memory-mb, "${MR_NODE_MEMORY_MB:-2560}", --vcores, "${MR_NODE_VCORES:-2}"]
    environment: *environment
    volumes:
      - token:/etc/mr:ro
      - work:/var/lib/mr/nodes
      - store:/var/lib/mr/store
    healthcheck:
      <<: *health
      test: [CMD, mr-client, health, "127.0.0.1:8041"]

volumes:
  token:
  state:
  store:
  work:
  database:
  socket:

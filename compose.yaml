# Two replicas on one PostgreSQL, at ports 8080 and 8081:
#
#   POSTGRES_PASSWORD=... METERING_ADMIN_TOKEN=... UPSTREAM=https://api.openai.com/v1 METERING_UPSTREAM_KEY=... \
#     docker compose up --build
#
# For more settings, mount a file at /etc/metering/metering.toml and take --upstream out of the command.

x-replica: &replica
  build: .
  command: ["serve", "--host", "0.0.0.0", "--upstream", "${UPSTREAM:?Set UPSTREAM to the model endpoint}"]
  environment:
    METERING_DATABASE_URL: postgresql://metering@postgres/metering
    PGPASSWORD: ${POSTGRES_PASSWORD:?Choose a POSTGRES_PASSWORD}
    METERING_ADMIN_TOKEN: ${METERING_ADMIN_TOKEN:-}
    METERING_UPSTREAM_KEY: ${METERING_UPSTREAM_KEY:-}
  depends_on:
    postgres:
      condition: service_healthy
  restart: unless-stopped
  # Longer than shutdown_grace_s, which is 30, so that the last streams are settled before the kill.
  stop_grace_period: 60s

services:
  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: metering
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Choose a POSTGRES_PASSWORD}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, because the server that first fills the volume answers only on its socket.
      test: ["CMD", "pg_isready", "--host", "127.0.0.1", "--username", "metering"]
      interval: 2s
      retries: 30
    restart: unless-stopped

  # A journal holds what the database does not have yet, so each replica has a volume that outlives its container.
  replica-1:
    <<: *replica
    ports: ["127.0.0.1:8080:8080"]
    volumes: ["journal-1:/data"]

  replica-2:
    <<: *replica
    ports: ["127.0.0.1:8081:8080"]
    volumes: ["journal-2:/data"]

volumes:
  database:
  journal-1:
  journal-2:

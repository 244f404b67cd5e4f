# `docker compose up --build`, then submit from the host: `python examples/quickstart.py`.
# If port 6379 is taken, set REDIS_PORT here and SHUNTER_URL for the producer.
name: shunter

x-shunter: &shunter
  build: .
  init: true
  restart: unless-stopped
  environment:
    SHUNTER_URL: redis://redis:6379/0
  depends_on:
    redis:
      condition: service_healthy

x-worker: &worker
  <<: *shunter
  stop_grace_period: 1m # SIGTERM lets running tasks finish

services:
  redis:
    image: redis:8-alpine
    command: [redis-server, --appendonly, "yes", --maxmemory-policy, noeviction]
    restart: unless-stopped
    ports:
      - 127.0.0.1:${REDIS_PORT:-6379}:6379 # it has no password, so loopback only
    volumes:
      - redis-data:/data
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]
      interval: 2s
      retries: 30

  scheduler:
    <<: *shunter
    command: [scheduler]

  # Workers take their size from their container's limits.
  small-worker:
    <<: *worker
    command: [worker, examples/quickstart.py, --label, size=small]
    deploy:
      replicas: 2
      resources:
        limits: { cpus: "1", memory: 1G }

  large-worker:
    <<: *worker
    command: [worker, examples/quickstart.py, --label, size=large]
    deploy:
      resources:
        limits: { cpus: "2", memory: 4G }

volumes:
  redis-data:

# DATABASE_PASSWORD=letters-and-digits docker compose -f docker/compose.yaml up
name: stagecut

x-stagecut: &stagecut
  build:
    context: ..
    dockerfile: docker/Dockerfile
    args:
      WITH:
      PIP_EXTRA_INDEX_URL:
  init: true
  restart: unless-stopped
  environment: &environment
    DATABASE_URL: postgres://stagecut:${DATABASE_PASSWORD:?choose a password}@database/stagecut
    BROKER_URL: redis://broker:6379/0
    STAGECUT_ADMIN_PASSWORD:
    STAGECUT_ALLOWED_HOSTS:
    STAGECUT_HTTPS:
    STAGECUT_MAX_MODEL_GIB:
    STAGECUT_IMPORT_FOLDERS:
    STAGECUT_HUB:
    STAGECUT_DEPLOYMENT_LIMIT:
    STAGECUT_OPEN_BUNDLES:
    STAGECUT_OPEN_BUNDLE_SECONDS:
    HF_TOKEN:
    HF_ENDPOINT:
    # A proxy on this machine arrives from Docker's gateway, somewhere in these private ranges.
    # Name the proxy alone before publishing the port beyond loopback.
    STAGECUT_TRUSTED_PROXIES: ${STAGECUT_TRUSTED_PROXIES:-10.0.0.0/8,172.16.0.0/12,192.168.0.0/16}
  volumes:
    - data:/data
    # With STAGECUT_IMPORT_FOLDERS=/models:
    # - /path/to/models:/models:ro
  depends_on:
    database: { condition: service_healthy }
    broker: { condition: service_healthy }

x-worker-health: &worker-health
  test: [CMD, stagecut, worker, --check]
  interval: 30s
  timeout: 20s
  start_period: 60s

services:
  web:
    <<: *stagecut
    command: [stagecut, web, --host, 0.0.0.0, --processes, "2"]
    ports:
      - 127.0.0.1:8000:8000
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import urllib.request as u; u.urlopen("http://127.0.0.1:8000/healthz", timeout=5)
      interval: 15s
      start_period: 60s

  worker:
    <<: *stagecut
    # The web server reaches deployments by the container's own name.
    command: [sh, -c, STAGECUT_WORKER_ADDRESS=$$HOSTNAME exec stagecut worker]
    healthcheck: *worker-health

  database:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: stagecut
      POSTGRES_PASSWORD: ${DATABASE_PASSWORD:?choose a password}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, stagecut]
      interval: 5s

  # It only wakes workers, so it keeps nothing.
  broker:
    image: valkey/valkey:8
    restart: unless-stopped
    command: [valkey-server, --save, ""]
    healthcheck:
      test: [CMD, valkey-cli, ping]
      interval: 5s

  # With --profile ray: a worker that heads a Ray cluster, and one more node with the resource "edge".
  # Unless RAY_AUTH_TOKEN is set, the head makes a token, and the node reads it from the volume "ray".
  ray-worker:
    <<: *stagecut
    profiles: [ray]
    command:
      - sh
      - -c
      - >-
        ray get-auth-token --generate >/dev/null &&
        ray start --head --port=6379 --include-dashboard=false &&
        exec stagecut worker
    shm_size: 1gb
    environment:
      <<: *environment
      STAGECUT_RAY_ADDRESS: ray-worker:6379
      STAGECUT_WORKER_ADDRESS: ray-worker
      RAY_AUTH_MODE: token
      RAY_AUTH_TOKEN:
    volumes:
      - data:/data
      - ray:/home/stagecut/.ray
    healthcheck: *worker-health

  ray-node:
    <<: *stagecut
    profiles: [ray]
    command: [ray, start, --block, "--address=ray-worker:6379", '--resources={"edge": 1}']
    shm_size: 1gb
    environment:
      RAY_AUTH_MODE: token
      RAY_AUTH_TOKEN:
    volumes:
      - ray:/home/stagecut/.ray:ro
    depends_on:
      ray-worker: { condition: service_healthy }
    healthcheck:
      test: [CMD, ray, health-check, "--address=ray-worker:6379"]
      interval: 30s

volumes:
  data:
  database:
  ray:

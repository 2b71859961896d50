# The whole fleet on one machine. docs/nightly.md says how to set the four passwords.
name: opbench

x-opbench: &opbench
  image: opbench
  pull_policy: never # The `prefect` service builds this image.
  init: true
  restart: unless-stopped

x-client: &client
  <<: *opbench
  environment: &settings
    PREFECT_API_URL: http://prefect:4200/api
    PREFECT_API_AUTH_STRING: opbench:${PREFECT_PASSWORD:?set it in infra/.env}
    AWS_ENDPOINT_URL: http://s3:9000
    AWS_ACCESS_KEY_ID: opbench-worker # It has the permissions of s3/worker.json.
    AWS_SECRET_ACCESS_KEY: ${S3_WORKER_PASSWORD:?set it in infra/.env}
    AWS_DEFAULT_REGION: us-east-1
    OPBENCH_CONFIG: /etc/opbench.toml
  volumes:
    - ${CONFIG:-../configs/nightly.toml}:/etc/opbench.toml:ro
    - cache:/home/opbench/.cache # Installed builds, and results that wait for S3.
    - locks:/tmp/opbench-locks # So that the workers take turns on the cores.

x-parents-key: &parents-key
  AWS_ACCESS_KEY_ID: opbench
  AWS_SECRET_ACCESS_KEY: ${S3_PASSWORD:?set it in infra/.env}

x-worker: &worker
  <<: *client
  entrypoint: prefect worker start --type process --install-policy never
  depends_on:
    deploy: { condition: service_completed_successfully }

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: prefect
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in infra/.env}
    volumes: [postgres:/var/lib/postgresql/data]
    healthcheck: { test: pg_isready -h 127.0.0.1 -U prefect, interval: 5s, retries: 24 }

  prefect:
    <<: *opbench
    build: { context: .., dockerfile: infra/Dockerfile }
    pull_policy: build
    command: prefect server start --host 0.0.0.0
    environment:
      PREFECT_SERVER_DATABASE_CONNECTION_URL: postgresql+asyncpg://prefect:${POSTGRES_PASSWORD}@postgres/prefect
      PREFECT_SERVER_API_AUTH_STRING: opbench:${PREFECT_PASSWORD}
      PREFECT_SERVER_UI_API_URL: /api
    ports: ["127.0.0.1:4200:4200"]
    depends_on:
      postgres: { condition: service_healthy }
    healthcheck: { test: curl -fs http://127.0.0.1:4200/api/health, interval: 10s, retries: 24 }

  s3:
    build:
      dockerfile_inline: |
        FROM mambaorg/micromamba:2
        RUN micromamba install -y -n base -c conda-forge minio-server curl && mkdir ~/data
    restart: unless-stopped
    command: minio server /home/mambauser/data --address :9000
    environment:
      MINIO_ROOT_USER: opbench
      MINIO_ROOT_PASSWORD: ${S3_PASSWORD}
      MINIO_BROWSER: "off"
      MINIO_UPDATE: "off"
    ports: ["127.0.0.1:9000:9000"]
    volumes: [s3:/home/mambauser/data]
    healthcheck:
      test: /opt/conda/bin/curl -fs http://127.0.0.1:9000/minio/health/cluster
      interval: 10s
      retries: 24

  deploy:
    <<: *client
    restart: "no"
    environment:
      <<: [*parents-key, *settings]
      S3_WORKER_PASSWORD: ${S3_WORKER_PASSWORD}
    command:
      - sh
      - -ec
      - |
        python -c 'import boto3; b = boto3.resource("s3").Bucket("opbench"); b.creation_date or b.create()'
        python /opt/opbench/infra/s3/worker_key.py
        opbench deploy
    depends_on:
      prefect: { condition: service_healthy }
      s3: { condition: service_healthy }

  parent-worker:
    <<: *worker
    command: --pool opbench --limit 3
    environment:
      <<: [*parents-key, *settings]
    env_file: [{ path: posting.env, required: false }] # The secrets of the destinations.

  cpu-worker:
    <<: *worker
    command: --pool opbench-cpu --limit 1

  gpu-worker:
    <<: *worker
    command: --pool opbench-gpu --limit ${GPUS:-1}
    profiles: [gpu]
    pid: host # Otherwise the driver hides other processes that use the GPU.
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: all, capabilities: [gpu] }]

volumes: { postgres: {}, s3: {}, cache: {}, locks: {} }

# One image for the Prefect server and every worker. From the repository's root:
#   docker build -f infra/Dockerfile -t opbench .
# PyPI's torch brings CUDA along, so a GPU worker needs only the host's driver.
FROM python:3.11-bookworm

COPY . /opt/opbench/
RUN pip install --no-cache-dir --constraint /opt/opbench/constraints.txt /opt/opbench \
    && useradd --create-home --uid 1000 opbench \
    && install -d -o opbench /home/opbench/.cache /tmp/opbench-locks

USER 1000
WORKDIR /home/opbench
# Prefect copies its UI at start, by default into site-packages.
ENV PREFECT_UI_STATIC_DIRECTORY=/home/opbench/.prefect/ui \
    DO_NOT_TRACK=1 \
    PREFECT_SERVER_ANALYTICS_ENABLED=false \
    PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY=false
CMD ["opbench", "--help"]

FROM python:3.11-slim-bookworm AS build
RUN pip install --no-cache-dir uv && python -m venv /opt/stagecut
WORKDIR /source
COPY . .
RUN uv pip install --python /opt/stagecut/bin/python --no-cache --compile-bytecode \
    --constraints requirements.lock ".[server,cluster,ethos-u]"
# With WITH=hub it converts checkpoints. Name the index of torch's CPU build to leave out CUDA.
ARG WITH PIP_EXTRA_INDEX_URL
RUN if [ "$WITH" = hub ]; then /opt/stagecut/bin/pip install --no-cache-dir \
    --constraint requirements.lock --requirement requirements-hub.txt; fi

FROM python:3.11-slim-bookworm
RUN useradd --create-home --uid 1000 stagecut && \
    install -d -o stagecut -m 700 /data /home/stagecut/.ray
COPY --from=build /opt/stagecut /opt/stagecut
ENV PATH=/opt/stagecut/bin:$PATH \
    STAGECUT_DATA_DIR=/data \
    STAGECUT_LOG_FORMAT=json \
    STAGECUT_LOG_LEVEL=info \
    RAY_USAGE_STATS_ENABLED=0
USER stagecut
WORKDIR /home/stagecut
VOLUME /data
EXPOSE 8000
CMD ["stagecut", "up", "--host", "0.0.0.0"]

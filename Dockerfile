# Targets: cpu (the default), cuda, cuda12 and client. docs/deploy.md says how to run them.
# tests/dockerfile.py replays this file without Docker, and knows only the instructions used here.

# This base has the compiler that mappy needs.
FROM python:3.11-bookworm AS builder
ARG UV_COMPILE_BYTECODE=1
ENV VIRTUAL_ENV=/opt/porecall UV_COMPILE_BYTECODE=$UV_COMPILE_BYTECODE
RUN pip install --no-cache-dir uv==0.14.0 && uv venv /opt/porecall
WORKDIR /source

FROM builder AS code
COPY . .
RUN uv pip install --no-deps --prefix /built/whole . \
    && uv pip install --no-deps --prefix /built/client ./client

FROM builder AS client-libraries
COPY deploy/requirements/client.txt .
RUN uv pip sync client.txt

FROM builder AS cpu-libraries
COPY deploy/requirements/cpu.txt .
RUN uv pip sync cpu.txt

FROM builder AS cuda-libraries
COPY deploy/requirements/cuda.txt .
RUN uv pip sync cuda.txt

FROM builder AS cuda12-libraries
COPY deploy/requirements/cuda12.txt .
RUN uv pip sync cuda12.txt


FROM python:3.11-slim-bookworm AS base
# Nothing is written outside /tmp and the volumes, and any user id will do. Kernels are compiled
# into $HOME as a container starts, for its own processor, which need not be that of the build.
ENV PATH=/opt/porecall/bin:$PATH HOME=/tmp
WORKDIR /work

FROM base AS client
COPY --from=client-libraries /opt/porecall /opt/porecall
COPY --from=code /built/client /opt/porecall
USER 10001:10001
ENTRYPOINT ["basecall-client"]

FROM base AS server
ENV PORECALL_MODELS=/models PORECALL_STATE=/state
# A new volume takes its owner and mode from the folder that it is mounted on.
RUN install -d -o 10001 -g 10001 /models && install -d -o 10001 -g 10001 -m 700 /state
COPY deploy/healthcheck.py /opt/healthcheck.py
USER 10001:10001
EXPOSE 50051 9090
HEALTHCHECK --interval=15s --timeout=10s --start-period=3m \
    CMD ["python", "/opt/healthcheck.py", "9090"]
ENTRYPOINT ["basecall-server", "--listen", "0.0.0.0:50051", "--metrics", "0.0.0.0:9090"]

# NVIDIA's libraries come as wheels. Only the driver comes from the host.
FROM server AS gpu-server
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
ENTRYPOINT ["basecall-server", "--listen", "0.0.0.0:50051", "--metrics", "0.0.0.0:9090", \
    "--device", "cuda"]

FROM gpu-server AS cuda
COPY --from=cuda-libraries /opt/porecall /opt/porecall
COPY --from=code /built/whole /opt/porecall

FROM gpu-server AS cuda12
COPY --from=cuda12-libraries /opt/porecall /opt/porecall
COPY --from=code /built/whole /opt/porecall

FROM server AS cpu
COPY --from=cpu-libraries /opt/porecall /opt/porecall
COPY --from=code /built/whole /opt/porecall

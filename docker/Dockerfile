# Two images. From the root of a clone:
#   docker build -f docker/Dockerfile --target cpu -t pigi:cpu .
#   docker build -f docker/Dockerfile --target cuda -t pigi:cuda .
FROM python:3.14-slim AS base
RUN apt-get update && apt-get install --yes --no-install-recommends libgomp1 && rm -rf /var/lib/apt/lists/*
RUN pip install --no-cache-dir uv && useradd --uid 1000 pigi && install -d -o pigi -g pigi /data
# /tmp is world-writable, so Numba caches its kernels under `docker run --user` too.
ENV HOME=/tmp NUMBA_CACHE_DIR=/tmp/numba
ENV UV_SYSTEM_PYTHON=1 UV_NO_CACHE=1 UV_COMPILE_BYTECODE=1 UV_CONSTRAINT=/opt/constraints.txt
COPY constraints.txt docker/ray_node.py /opt/
WORKDIR /data
CMD ["pigi", "--help"]

FROM base AS cuda
# The wheels contain CUDA's libraries. The driver comes from the host, with `docker run --gpus all`.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
RUN uv pip install torch
COPY . /src
RUN uv pip install "/src[gpu,ray,sweep]"
USER pigi

FROM base AS cpu
RUN uv pip install --torch-backend cpu torch
COPY . /src
RUN uv pip install "/src[ray,sweep]"
USER pigi

# One image for the head and for CPU and GPU workers. From the top of the checkout:
#   docker build -f cluster/Dockerfile -t matheval:0.1.0 .
# vLLM's wheels bring CUDA's libraries. Triton compiles at run time, so it needs a C compiler; KubeRay's probes use wget.
FROM python:3.11-slim-bookworm

# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends bubblewrap build-essential libnuma1 rsync wget \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /opt/matheval
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY matheval_ray matheval_ray
COPY prompts prompts
COPY configs configs
RUN pip install --no-cache-dir --constraint constraints.txt ".[vllm]"

ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    RAY_USAGE_STATS_ENABLED=0

# The HTTP server on a CPU. See docs/guides/serve.md.
FROM python:3.14-slim AS build
RUN python -m venv /opt/venv
COPY . /source
RUN /opt/venv/bin/pip install --no-cache-dir /source

FROM python:3.14-slim
COPY --from=build /opt/venv /opt/venv
RUN useradd --create-home --uid 1000 app
USER 1000
WORKDIR /home/app
ENV PATH=/opt/venv/bin:$PATH HF_HOME=/home/app/huggingface WSOLDEPLOY_CACHE=/home/app/cache

# Downloads the backbone of this built-in model and derives its graph, so that the container needs no network.
ARG CACHED_MODEL=objects
RUN python -c "import sys, wsoldeploy; wsoldeploy.Localizer(sys.argv[1], device='cpu')" "$CACHED_MODEL"

EXPOSE 8000
HEALTHCHECK --interval=30s --timeout=5s --start-period=60s \
    CMD ["python", "-c", "import urllib.request as r; r.build_opener(r.ProxyHandler({})).open('http://127.0.0.1:8000/health')"]
ENTRYPOINT ["wsoldeploy", "serve", "--host", "0.0.0.0"]

# Serves on the CPU, without torch. From the repository's root:
#   docker build -f docker/Dockerfile -t shotpick .
FROM python:3.11-slim-bookworm AS build
WORKDIR /src
COPY . .
RUN python3 -m venv /opt/shotpick \
    && /opt/shotpick/bin/pip install --no-cache-dir --constraint requirements/constraints.txt '.[otel]'

FROM python:3.11-slim-bookworm
COPY --from=build /opt/shotpick /opt/shotpick
RUN install -d -o 10001 -g 10001 /state
VOLUME /state
ENV PATH=/opt/shotpick/bin:$PATH SHOTPICK_HOST=0.0.0.0 SHOTPICK_STATE_DIR=/state \
    SHOTPICK_BUNDLES=/bundles/default
USER 10001:10001
EXPOSE 8000
HEALTHCHECK --start-period=60s \
    CMD ["python3", "-c", "import urllib.request as u; u.urlopen('http://127.0.0.1:8000/healthz')"]
ENTRYPOINT ["shotpick"]
CMD ["serve"]

# After `make run` has trained the demo: docker compose -f docker/compose.yml up
name: shotpick
services:
  shotpick:
    build: {context: .., dockerfile: docker/Dockerfile}
    ports: ["127.0.0.1:8000:8000"]
    environment:
      SHOTPICK_BUNDLES: ${SHOTPICK_BUNDLES:-/bundles/demo}
      SHOTPICK_REDIS_URL: redis://redis:6379/0
      SHOTPICK_ADMIN_KEY:
      SHOTPICK_API_KEY:
      SHOTPICK_UPSTREAM:  # Turns the gateway on.
      SHOTPICK_RECORD:
      OTEL_EXPORTER_OTLP_ENDPOINT:
    # The parent folder, since training replaces a bundle's own folder whole.
    # /tmp holds the working copy of a large bundle.
    volumes: ["../bundles:/bundles:ro", "state:/state", /tmp]
    read_only: true
    cap_drop: [ALL]
    stop_grace_period: 30s
    restart: unless-stopped
    depends_on:
      redis: {condition: service_healthy}
  redis:
    image: redis:7.4-alpine
    command: >-
      --appendonly yes --appendfsync always --maxmemory 256mb --maxmemory-policy volatile-lru
    volumes: ["redis:/data"]
    restart: unless-stopped
    healthcheck: {test: [CMD, redis-cli, ping], interval: 2s}
  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./monitoring/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./monitoring/alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus:/prometheus
  grafana:
    image: grafana/grafana:12.1.0
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/shotpick.json
    volumes:
      - ./monitoring/grafana-datasource.yml:/etc/grafana/provisioning/datasources/shotpick.yml:ro
      - ./monitoring/grafana-dashboards.yml:/etc/grafana/provisioning/dashboards/shotpick.yml:ro
      - ./monitoring/dashboard.json:/etc/grafana/dashboards/shotpick.json:ro
volumes:
  state:
  redis:
  prometheus:

# docs/deploy.md has the quick start, and the variables that a .env file here can set.
name: porecall

x-confined: &confined
  read_only: true
  tmpfs: ["/tmp:mode=1777"]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  logging: {driver: local}  # Unlike the default, it rotates.

x-server: &server
  <<: *confined
  pull_policy: build
  # The metrics port is never published. Calls always need TLS and a token.
  command: [--insecure-metrics]
  ports: ["${PORECALL_BIND:-127.0.0.1}:${PORECALL_PORT:-50051}:50051"]
  networks: {default: {aliases: [porecall]}}
  volumes: ["models:/models", "state:/state"]
  stop_grace_period: 35s  # It answers the work that it has accepted, for up to 25 s.

services:
  server:
    <<: *server
    profiles: ["", cpu]  # The empty name is in force when no profile is chosen.
    image: porecall:cpu
    build: {context: ., target: cpu}

  server-gpu:
    <<: *server
    profiles: [gpu]
    image: porecall:${PORECALL_CUDA:-cuda}
    build: {context: ., target: "${PORECALL_CUDA:-cuda}"}
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]

  watcher:
    <<: *confined
    profiles: [watch]
    restart: on-failure  # The watch of a single run ends when that run does.
    pull_policy: build
    image: porecall:client
    build: {context: ., target: client}
    user: ${PORECALL_USER:-1000:1000}  # Who reads the runs and the access file, and owns the calls.
    command: [/runs, --watch, -o, /calls/, --server, porecall, --access, /run/secrets/access]
    secrets: [access]
    # Docker would make a missing folder as root, and nothing could then be written to it.
    volumes:
      - type: bind
        source: ${PORECALL_RUNS:-/data}
        target: /runs
        read_only: true
        bind: {create_host_path: false}
      - type: bind
        source: ${PORECALL_CALLS:-./calls}
        target: /calls
        bind: {create_host_path: false}

  prometheus:
    <<: *confined
    profiles: [monitoring]
    image: prom/prometheus:v3.5.0
    volumes: ["./deploy/prometheus:/etc/prometheus:ro", "metrics:/prometheus"]

  grafana:
    <<: *confined
    profiles: [monitoring]
    image: grafana/grafana:12.1.0
    # With no password, Grafana would take admin/admin.
    entrypoint:
      - sh
      - -c
      - ': "$${GF_SECURITY_ADMIN_PASSWORD:?set GRAFANA_PASSWORD in .env}"; exec /run.sh'
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:-}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/dashboards/porecall.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
    ports: ["127.0.0.1:3000:3000"]
    tmpfs: ["/tmp:mode=1777", "/var/lib/grafana:mode=1777"]
    volumes:
      - ./deploy/grafana/datasource.yml:/etc/grafana/provisioning/datasources/porecall.yml:ro
      - ./deploy/grafana/provider.yml:/etc/grafana/provisioning/dashboards/porecall.yml:ro
      - ./deploy/grafana/dashboard.json:/etc/dashboards/porecall.json:ro

secrets:
  access: {file: ./watcher.access}

volumes:
  models:
  state:
  metrics:

# docker compose up -d                          one gateway, on files:      http://127.0.0.1:47321
# docker compose --profile mongodb up -d        and one on MongoDB:         http://127.0.0.1:47322
# docker compose --profile hub up -d            and the hub, behind Caddy:  http://localhost:8080
# docker compose --profile sso up -d            the same, with sign-in: see docs/hosting/team.md
#
# docker compose exec gateway muaz gateway link     prints a link that signs in

name: muaz

x-locked-down: &locked-down
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

x-with-drivers: &with-drivers
  build: {context: ., dockerfile: Dockerfile.db}

# Passed on if they are set where compose runs.
x-model-keys: &model-keys
  ANTHROPIC_API_KEY:
  OPENAI_API_KEY:
  GEMINI_API_KEY:
  OPENROUTER_API_KEY:

x-sandbox: &sandbox
  MUAZ_WORKSPACE_ROOT: /workspace
  MUAZ_SANDBOX: external

x-on-mongodb: &on-mongodb
  MUAZ_STORE_FILE: /run/keys/store
  MUAZ_MASTER_KEY_FILE: /run/keys/master-key
  # MongoDB is on a network that reaches nothing else.
  MUAZ_STORE_ALLOW_PLAINTEXT: "1"

services:
  gateway:
    <<: *locked-down
    build: .
    environment:
      <<: [*model-keys, *sandbox]
      MUAZ_PUBLIC_URL: http://127.0.0.1:${MUAZ_PORT:-47321}
    ports: ["127.0.0.1:${MUAZ_PORT:-47321}:47321"]
    extra_hosts: ["host.docker.internal:host-gateway"]
    volumes: [data:/data, workspace:/workspace]

  # Makes each key at the first start, and keeps it.
  keys:
    <<: [*with-drivers, *locked-down]
    profiles: [mongodb, hub, sso]
    restart: "no"
    user: "0"
    network_mode: none
    entrypoint: [sh, /make-keys, /keys]
    command: []
    healthcheck: {disable: true}
    volumes:
      - ./deploy/compose/make-keys:/make-keys:ro
      - muaz-keys:/keys/muaz
      - mongodb-keys:/keys/mongodb
      - proxy-keys:/keys/proxy

  mongodb:
    profiles: [mongodb, hub, sso]
    image: mongo:8.2
    restart: unless-stopped
    environment:
      MONGO_INITDB_ROOT_USERNAME: muaz
      MONGO_INITDB_ROOT_PASSWORD_FILE: /run/keys/password
    # By its name, since the server that sets the password up listens only on loopback.
    healthcheck:
      test: [CMD, mongosh, --quiet, --host, mongodb, --eval, "db.runCommand({ping: 1})"]
      start_period: 60s
    networks: [database]
    volumes: [mongodb:/data/db, mongodb-keys:/run/keys:ro]
    depends_on:
      keys: {condition: service_completed_successfully}

  gateway-db:
    <<: [*with-drivers, *locked-down]
    profiles: [mongodb]
    environment:
      <<: [*model-keys, *sandbox, *on-mongodb]
      MUAZ_SCOPE: local
      MUAZ_PUBLIC_URL: http://127.0.0.1:47322
    ports: ["127.0.0.1:47322:47321"]
    extra_hosts: ["host.docker.internal:host-gateway"]
    networks: [default, database]
    volumes: [db-data:/data, db-workspace:/workspace, muaz-keys:/run/keys:ro]
    depends_on:
      mongodb: {condition: service_healthy}

  hub:
    <<: [*with-drivers, *locked-down]
    profiles: [hub, sso]
    command: [hub, --host, 0.0.0.0]
    environment:
      <<: [*model-keys, *on-mongodb]
      MUAZ_WORKSPACES: /workspace
      MUAZ_LOCAL_MODEL_ACCESS: none
      MUAZ_PUBLIC_URL: ${MUAZ_PUBLIC_URL:-http://localhost:8080}
      MUAZ_AUTH_USER_HEADER: X-Forwarded-User
      MUAZ_AUTH_PROXY_SECRET_FILE: /run/proxy/proxy-secret
      MUAZ_AUTH_GROUPS:
    networks: [default, database]
    volumes: [hub-data:/data, hub-workspaces:/workspace, muaz-keys:/run/keys:ro, proxy-keys:/run/proxy:ro]
    depends_on:
      mongodb: {condition: service_healthy}

  proxy:
    <<: *locked-down
    profiles: [hub, sso]
    image: caddy:2.11
    # The image's binary is marked with it, and does not start without.
    cap_add: [NET_BIND_SERVICE]
    environment:
      MUAZ_SITE: :8080
      MUAZ_UPSTREAM: hub:47321
      MUAZ_SIGN_IN: sign-in:4180
      MUAZ_AUTH_PROXY_SECRET_FILE: /run/proxy/proxy-secret
    ports: ["127.0.0.1:8080:8080"]
    tmpfs: [/config, /data]
    volumes: [./deploy/Caddyfile:/etc/caddy/Caddyfile:ro, proxy-keys:/run/proxy:ro]
    depends_on: [hub]

  sign-in:
    <<: *locked-down
    profiles: [sso]
    image: quay.io/oauth2-proxy/oauth2-proxy:v7.15.1
    command: [--config, /etc/oauth2-proxy.cfg]
    environment:
      OAUTH2_PROXY_HTTP_ADDRESS: 0.0.0.0:4180
      OAUTH2_PROXY_REDIRECT_URL: ${MUAZ_PUBLIC_URL:-http://localhost:8080}/oauth2/callback
      OAUTH2_PROXY_COOKIE_SECRET_FILE: /run/proxy/cookie-secret
      OAUTH2_PROXY_COOKIE_SECURE:
      OAUTH2_PROXY_OIDC_ISSUER_URL:
      OAUTH2_PROXY_CLIENT_ID:
      OAUTH2_PROXY_CLIENT_SECRET:
      OAUTH2_PROXY_EMAIL_DOMAINS:
    volumes: [./deploy/oauth2-proxy.cfg:/etc/oauth2-proxy.cfg:ro, proxy-keys:/run/proxy:ro]
    depends_on:
      keys: {condition: service_completed_successfully}

networks:
  database: {internal: true}

volumes:
  data:
  workspace:
  db-data:
  db-workspace:
  hub-data:
  hub-workspaces:
  mongodb:
  muaz-keys:
  mongodb-keys:
  proxy-keys:

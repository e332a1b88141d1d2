# SLATESTREAM_API_KEY=any-secret docker compose up --build
# Then open http://127.0.0.1:8000, and give the key as the password.
name: slatestream

services:
  kafka:
    image: apache/kafka:4.4.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    volumes:
      - kafka:/var/lib/kafka/data
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:9092", --list]
      interval: 10s
      timeout: 20s
      start_period: 60s

  redis:
    image: redis:8
    command: [redis-server, --save, "60 1", --maxmemory-policy, noeviction]
    volumes:
      - redis:/data
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 5s

  server:
    build: .
    command: [slatestream, serve, --kafka, "kafka:9092", --state, "redis://redis:6379/0", --repeats]
    environment:
      SLATESTREAM_API_KEY: ${SLATESTREAM_API_KEY:?choose an API key}
    ports:
      - 127.0.0.1:8000:8000
    stop_grace_period: 30s
    restart: unless-stopped
    depends_on:
      kafka: { condition: service_healthy }
      redis: { condition: service_healthy }

  traffic:
    build: .
    command: [python, /examples/traffic.py, "http://server:8000"]
    environment:
      SLATESTREAM_API_KEY: ${SLATESTREAM_API_KEY:?choose an API key}
    healthcheck:
      disable: true
    restart: on-failure
    depends_on:
      server: { condition: service_healthy }

volumes:
  kafka:
  redis:

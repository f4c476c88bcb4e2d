# A Ray head and two workers. Only the head sees your files; docs/install.md has the commands.
name: pigi

x-node: &node
  build:
    context: ..
    dockerfile: docker/Dockerfile
    target: cpu
  init: true
  shm_size: ${SHM_SIZE:-4gb} # Ray's object store, which holds the model
  environment:
    RAY_AUTH_MODE: token
    RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?Set RAY_AUTH_TOKEN to a long random string.}

services:
  head:
    <<: *node
    command: python /opt/ray_node.py --head --port=6379 --num-cpus=0
    user: ${DATA_OWNER:-1000}
    volumes:
      - ${DATA:?Set DATA to the absolute path of your data directory.}:/data
    healthcheck:
      test: ray health-check --address=head:6379
      interval: 10s
      start_period: 60s

  worker:
    <<: *node
    command: python /opt/ray_node.py --address=head:6379
    restart: on-failure
    depends_on:
      head:
        condition: service_healthy
    deploy:
      replicas: ${WORKERS:-2}

networks:
  default:
    internal: true # no port is published, and there is no outbound traffic

# Builds a tree without changing it. Only /out reaches the host.
name: build
filesystem:
  - {path: /src, source: /srv/checkout, access: overlay}
  - {path: /src/.git, access: none}
  - {path: /out, source: /srv/artifacts, access: write}
limits: {memory: 8GiB, tasks: 1024, timeout: 1h}

# A service with its code read-only, one data directory, a database and one outside API.
name: web-worker
filesystem:
  - {path: /srv/app, access: read}
  - {path: /srv/app/secrets, access: none}
  - {path: /data, source: /var/lib/worker, access: write}
network:
  connect: ["10.0.0.0/8:5432", "api.example.com:443"]
  listen: ["127.0.0.1:8080"]
syscalls:
  - {names: ["@exec"], action: log}
limits: {memory: 256MiB, cpus: 1, tasks: 64}

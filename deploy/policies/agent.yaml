# A coding agent's tools: a workspace and the public web, but nothing on private networks.
name: agent
filesystem:
  - {path: /workspace, source: /srv/workspace, access: write}
  - {path: /workspace/.env, access: none}
  # Git runs what these say, outside the sandbox too.
  - {path: /workspace/.git/hooks, access: none}
  - {path: /workspace/.git/config, source: /srv/workspace/.git/config, access: read}
  - {path: /etc/gitconfig, content: "[user]\nname = Agent\nemail = agent@example.com\n"}
network:
  connect: ["public:443"]
limits: {memory: 4GiB, cpus: 2, timeout: 30m, written: 10GiB}

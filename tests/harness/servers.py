"""Command lines of the servers that both the tests and the benchmark run."""

from pathlib import Path

from harness.process import Word


def redis_command(port: int) -> list[Word]:
    return ["/usr/bin/redis-server", "--bind", "127.0.0.1", "--port", port, "--save", ""]


def nginx_command(root: Path, scratch: Path, port: int, directives: str) -> list[Word]:
    """Writes a configuration that serves `root`. nginx makes `scratch` if it cannot see it."""
    buffers = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
    configuration = root / "nginx.conf"
    configuration.write_text(f"""
        {directives}
        daemon off;
        pid {scratch}/pid;
        events {{}}
        http {{
          access_log off;
          sendfile on;
          {" ".join(f"{kind}_temp_path {scratch};" for kind in buffers)}
          server {{ listen 127.0.0.1:{port}; root {root}; }}
        }}
    """)
    return ["/usr/sbin/nginx", "-e", "stderr", "-c", configuration]

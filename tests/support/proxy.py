"""nginx with TLS on loopback, in the configuration that the manual shows."""

import contextlib
import re
import shutil
import subprocess

from tests.support.production import free_port, listens
from tests.support.site import ROOT, give_up, wait_for

# Its own temporary folders, since the system's take root.
_FOLDERS = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")


@contextlib.contextmanager
def nginx(folder, site, source):
    """Yields its address. It reaches the site from `source`, as from a gateway."""
    program = shutil.which("nginx") or shutil.which("/usr/sbin/nginx")
    if not program or not shutil.which("openssl"):
        give_up("This needs nginx and openssl.")
    certificate = (
        "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out fullchain.pem "
        "-subj /CN=stagecut -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run(certificate.split(), cwd=folder, check=True, capture_output=True)
    port = free_port()
    (server,) = re.findall(r"```nginx\n(.*?)```", (ROOT / "docs/deployment.md").read_text(), re.S)
    for shown, own in {
        "listen 443": f"listen 127.0.0.1:{port}",
        "/etc/ssl/stagecut": str(folder),
        "127.0.0.1:8000": f"127.0.0.1:{site.port}",
    }.items():
        assert shown in server
        server = server.replace(shown, own)
    temporary = " ".join(f"{name}_temp_path {name};" for name in _FOLDERS)
    (folder / "nginx.conf").write_text(
        "daemon off; master_process off; pid nginx.pid; error_log stderr; events {}\n"
        f"http {{ access_log off; proxy_bind {source}; {temporary}\n{server} }}"
    )
    with subprocess.Popen([program, "-p", folder, "-c", "nginx.conf"]) as process:
        try:
            wait_for(lambda: listens(port) or process.poll() is not None)
            assert process.poll() is None
            yield f"https://127.0.0.1:{port}"
        finally:
            process.terminate()

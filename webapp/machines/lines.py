"""The shell line that joins a machine, and the certificate that it pins."""

import hashlib
import ssl
from pathlib import Path

from filelock import FileLock

from partitioner.plan import joined
from partitioner.runtime.files import written_aside
from webapp.machines.addresses import Address

# It sends its secret, and runs what it gets, only once the certificate has proved to be ours.
_FETCH = ";".join(
    (
        "import hashlib,http.client as h,os,ssl,sys",
        'a,f,s=os.environ["STAGECUT_JOIN"].split("/")',
        'sys.excepthook=lambda t,e,b:sys.exit("Cannot reach Stagecut at %s: %s"%(a,e))',
        "c=h.HTTPSConnection(a,timeout=30,context=ssl._create_unverified_context())",
        "c.connect()",
        'hashlib.sha256(c.sock.getpeercert(True)).hexdigest()==f or sys.exit("Another server '
        'answers at "+a)',
        'c.request("GET","/join",None,{"Authorization":"Bearer "+s})',
        "exec(c.getresponse().read())",
    )
)


def identity_file() -> Path:
    """The gate's key and certificate. Made on first use and kept, so that lines stay good."""
    from partitioner.execution.machines.certificates import self_signed  # needs the extra

    path = joined.folder() / "gate.pem"
    path.parent.mkdir(mode=0o700, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            identity = self_signed(["stagecut"])
            with written_aside(path) as aside:
                aside.touch(mode=0o600)
                aside.write_text(identity.key + identity.certificate)
    return path


def line(address: Address, secret: str) -> str:
    """The secret goes in the environment, since other users can read a process's arguments."""
    both = identity_file().read_text()
    certificate = ssl.PEM_cert_to_DER_cert(both[both.index(ssl.PEM_HEADER) :])
    ticket = f"{address}/{hashlib.sha256(certificate).hexdigest()}/{secret}"
    return f"env STAGECUT_JOIN={ticket} python3 -c '{_FETCH}'"

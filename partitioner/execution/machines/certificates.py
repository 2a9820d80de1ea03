"""TLS certificates that vouch for themselves. A peer trusts just the one that it was handed."""

import datetime
import ipaddress
import secrets
from collections.abc import Iterable
from dataclasses import dataclass

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


@dataclass(frozen=True)
class Identity:
    """Both in PEM."""

    certificate: str
    key: str


def self_signed(hosts: Iterable[str]) -> Identity:
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string(f"CN=Stagecut {secrets.token_hex(8)}")
    # A small board may not know the date.
    lifetime = datetime.datetime(1970, 1, 1), datetime.datetime(9999, 12, 31)
    certificate = (
        x509.CertificateBuilder(
            name, name, key.public_key(), x509.random_serial_number(), *lifetime
        )
        .add_extension(x509.SubjectAlternativeName(map(_named, hosts)), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return Identity(certificate.public_bytes(pem).decode(), private.decode())


def _named(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)

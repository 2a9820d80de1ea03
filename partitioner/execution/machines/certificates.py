"""TLS certificates. A peer trusts just the one that it was handed, and those that it signed."""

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
    key, name = _subject()
    return _signed(key, name, key, name, x509.SubjectAlternativeName(map(_named, hosts)))


class Authority:
    """Vouches for peers whose addresses are not known yet. Its key never leaves this process."""

    def __init__(self) -> None:
        self._signer = _subject()
        may_sign = x509.BasicConstraints(ca=True, path_length=0)
        self.certificate = _signed(*self._signer, *self._signer, may_sign).certificate

    def issue(self, hosts: Iterable[str]) -> Identity:
        return _signed(*_subject(), *self._signer, x509.SubjectAlternativeName(map(_named, hosts)))


def _subject() -> tuple[ec.EllipticCurvePrivateKey, x509.Name]:
    name = x509.Name.from_rfc4514_string(f"CN=Stagecut {secrets.token_hex(8)}")
    return ec.generate_private_key(ec.SECP256R1()), name


def _signed(
    key: ec.EllipticCurvePrivateKey,
    name: x509.Name,
    signer_key: ec.EllipticCurvePrivateKey,
    signer_name: x509.Name,
    extension: x509.ExtensionType,
) -> Identity:
    # A small board may not know the date.
    lifetime = datetime.datetime(1970, 1, 1), datetime.datetime(9999, 12, 31)
    certificate = (
        x509.CertificateBuilder(
            signer_name, name, key.public_key(), x509.random_serial_number(), *lifetime
        )
        .add_extension(extension, critical=isinstance(extension, x509.BasicConstraints))
        .sign(signer_key, hashes.SHA256())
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

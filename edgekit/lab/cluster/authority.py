"""A lab's own certificate authority. Each member has one file: its key, its certificate and the authority's."""

import os
import re
import sys
import tempfile
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID
from filelock import FileLock

from edgekit.documents import read_text
from edgekit.errors import InputError, writing
from edgekit.lab.selectors import HOST_NAME
from edgekit.paths import user_path

AUTHORITY = "authority"
MOST_DAYS = 3650

_Key = ec.EllipticCurvePrivateKey
_PEM = serialization.Encoding.PEM
_ISSUE_HINT = "make one with `edgekit lab certificates`"
_DELETE_HINT = "delete it and start the lab again, and a new one is made"


def issue(folder: Path, names: Sequence[str], days: int) -> list[Path]:
    """The folder's authority is made on first use. No file is ever replaced."""
    if not 1 <= days <= MOST_DAYS:
        raise InputError(f"`--days` cannot be {days}", f"give a number from 1 to {MOST_DAYS}")
    files = {name: folder / f"{name}.pem" for name in names}
    for name, file in files.items():
        if not re.fullmatch(HOST_NAME, name) or len(name.encode()) > 60 or name.lower() == AUTHORITY:
            raise InputError(f"a member cannot be named `{name}`", "name it after a host or a person, such as `rack-1`")
        if file.exists():
            raise InputError(f"`{file}` exists", "delete it to renew it, or choose another name")
    with writing(folder):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not (home := folder / f"{AUTHORITY}.pem").exists():
            key = ec.generate_private_key(ec.SECP256R1())
            _save(home, key, [_sign("edgekit lab", key, 2 * MOST_DAYS, None)])
        authority = _read(home)
        for name, file in files.items():
            key = ec.generate_private_key(ec.SECP256R1())
            _save(file, key, [_sign(name, key, days, authority), authority[1][0]])
    return list(files.values())


def own_certificate() -> Path:
    """The user's certificate for loopback. Its authority's key is thrown away, so nobody else can be admitted."""
    folder = user_path(Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config", "edgekit", "lab")).absolute()
    file = folder / "loopback.pem"
    with writing(folder):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        _check_private(folder)
        with FileLock(folder / "lock"):  # a scheduler and its worker may well start together
            if not file.exists():
                signer, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
                root = _sign("edgekit lab", signer, MOST_DAYS, None)
                _save(file, key, [_sign("loopback", key, MOST_DAYS, (signer, [root])), root])
        _check_private(file)
    try:
        authority_of(file)
    except InputError as error:
        raise InputError(error.message, _DELETE_HINT) from error
    return file


def _check_private(path: Path) -> None:
    """Windows has no permission bits, and keeps a user's home private anyway."""
    if sys.platform != "win32" and ((found := path.stat()).st_uid != os.geteuid() or found.st_mode & 0o077):
        raise InputError(f"`{path}` is open to other users, who could run code in your lab", _DELETE_HINT)


def authority_of(file: Path) -> str:
    """The authority's certificate, from a member's file."""
    _, chain = _read(file)
    if len(chain) != 2:
        raise InputError(f"`{file}` is not a member's certificate", _ISSUE_HINT)
    if (end := min(each.not_valid_after_utc for each in chain)) < datetime.now(UTC):
        raise InputError(f"`{file}` expired on {end:%Y-%m-%d}", _ISSUE_HINT)
    return chain[1].public_bytes(_PEM).decode()


def _read(file: Path) -> tuple[_Key, list[x509.Certificate]]:
    data = read_text(file).encode()
    try:
        key, chain = serialization.load_pem_private_key(data, None), x509.load_pem_x509_certificates(data)
        if not isinstance(key, _Key) or key.public_key() != chain[0].public_key():
            raise ValueError
    except (ValueError, TypeError) as error:
        raise InputError(f"`{file}` does not hold a key and its certificate", _ISSUE_HINT) from error
    return key, chain


def _sign(name: str, key: _Key, days: int, authority: tuple[_Key, list[x509.Certificate]] | None) -> x509.Certificate:
    subject, now = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)]), datetime.now(UTC)
    signer, issuer = (authority[0], authority[1][0].subject) if authority else (key, subject)
    builder = (
        x509.CertificateBuilder(issuer, subject, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))  # hosts' clocks differ
        .not_valid_after(now + timedelta(days=days))
        .add_extension(x509.BasicConstraints(ca=not authority, path_length=None if authority else 0), critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False)
    )
    if authority:  # a worker both calls and answers
        uses = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH, ExtendedKeyUsageOID.SERVER_AUTH])
        builder = builder.add_extension(uses, critical=False)
    return builder.sign(signer, hashes.SHA256())


def _save(file: Path, key: _Key, chain: list[x509.Certificate]) -> None:
    secret = key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    descriptor, partial = tempfile.mkstemp(prefix=".edgekit-", dir=file.parent)  # which only its owner can read
    try:
        with os.fdopen(descriptor, "wb") as stream:
            stream.write(secret + b"".join(each.public_bytes(_PEM) for each in chain))
        Path(partial).replace(file)
    finally:
        Path(partial).unlink(missing_ok=True)

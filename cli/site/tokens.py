"""A join token: the way to one sealed grant, which waits in Redis until it is taken or expires."""

import base64
import zlib
from typing import Self

import msgspec
from cryptography.fernet import Fernet, InvalidToken

from ...shared.brokers.credentials import Credentials
from ..pool.home import PoolError
from .records import Host

JOIN = "join"  # the role of the account that may take a grant
MAX_AUTHORITY_CHARACTERS = 2**14
_PREFIX = "kuntur1_"
_MAX_BYTES = 2**16


class Grant(msgspec.Struct, frozen=True):
    host: Host
    credentials: dict[str, Credentials]  # by account


def grant_key(name: str) -> str:
    return f"join:{name}:grant"


class Token(msgspec.Struct, frozen=True, array_like=True):
    name: str
    redis: str  # URL with an account that can do nothing but take the grant
    authority: str  # certificates: all that the joining host will trust
    key: str  # of the seal, which keeps passwords out of Redis's files and replicas
    expires: int

    @classmethod
    def parse(cls, text: str) -> Self:
        text = "".join(text.lstrip("\ufeff").split())  # mail and terminals break long lines
        if not text.startswith(_PREFIX):
            raise PoolError(f"That is not a join token, which starts with {_PREFIX}")
        try:
            packed = base64.urlsafe_b64decode(text.removeprefix(_PREFIX) + "==")
            inflater = zlib.decompressobj()
            plain = inflater.decompress(packed, _MAX_BYTES)
            if not inflater.eof:
                raise ValueError("cut short")
            return msgspec.json.decode(plain, type=cls)
        except (ValueError, zlib.error, msgspec.DecodeError):
            raise PoolError("The join token is damaged. Copy the whole of it.") from None

    def __str__(self) -> str:
        packed = zlib.compress(msgspec.json.encode(self))
        return _PREFIX + base64.urlsafe_b64encode(packed).decode().rstrip("=")

    def seal(self, grant: Grant) -> str:
        return Fernet(self.key).encrypt(msgspec.json.encode(grant)).decode()

    def unseal(self, sealed: str) -> Grant:
        try:
            return msgspec.json.decode(Fernet(self.key).decrypt(sealed), type=Grant)
        except (InvalidToken, ValueError, msgspec.DecodeError):
            raise PoolError("The manager's answer does not belong to this token.") from None


def new_key() -> str:
    return Fernet.generate_key().decode()

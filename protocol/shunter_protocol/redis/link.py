"""One connection to the primary, with raw replies and no hidden retries."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import hiredis
import msgpack
import redis
from redis import exceptions

from shunter_protocol.codec import FORMAT
from shunter_protocol.errors import ShunterError, Unavailable
from shunter_protocol.names import random_id
from shunter_protocol.redis.address import Address
from shunter_protocol.redis.scripts import script

Command = Sequence[str | bytes | int]
INLINE_BYTES = 16 * 1024  # larger payloads go around Lua, which would block Redis to copy them
UPLOAD_TTL_MS = 600_000
_pack_command: Callable[..., bytes] = hiredis.pack_command
_TRANSIENT = (
    redis.ConnectionError,
    redis.TimeoutError,
    exceptions.InvalidResponse,
    exceptions.ReadOnlyError,
    exceptions.AskError,
    exceptions.ClusterDownError,
    exceptions.TryAgainError,
)
_TRANSIENT_PREFIXES = ("BUSY", "UNBLOCKED", "NOREPLICAS", "MISCONF", "MASTERDOWN", "NOSCRIPT")


class Refused(ShunterError):
    """Redis answered no, and would again."""


class Forbidden(Refused):
    """The login may not use this command, key or channel."""


class OutOfMemory(ShunterError):
    pass


class Link:
    """After `Unavailable` a link stays closed: its owner must know that Redis may have changed."""

    _connection: Any

    def __init__(self, address: Address) -> None:
        self.address = address
        self.keys = address.keys
        self._loaded: set[str] = set()
        try:
            for self._connection in address.primaries():
                try:
                    self._connect()
                    return
                except Unavailable as error:
                    failure = error
        except redis.RedisError as error:
            raise self._translated(error) from None
        raise failure

    def _connect(self) -> None:
        self._loaded.clear()
        try:
            self._connection.connect()
        except redis.RedisError as error:
            raise self._translated(error) from None
        try:
            self._greet()
        except BaseException:
            self.close()
            raise

    def _greet(self) -> None:
        hello = pairs(self.call("HELLO", 2))
        self.version = hello["version"].decode()
        if int(self.version.split(".")[0]) < 7:
            raise Refused(f"Redis at {self.address} is {self.version}: Shunter needs 7.0 or later")
        if hello["role"] != b"master":
            raise Unavailable(f"Redis at {self.address} is a replica: give the primary's URL")
        found, epoch = self.run("open", FORMAT, random_id())
        if found != b"%d" % FORMAT:
            raise Refused(
                f"namespace {self.keys.namespace} has format {found.decode(errors='replace')}, "
                f"and this Shunter knows format {FORMAT}: upgrade Shunter"
            )
        self.epoch: bytes = epoch  # changes when Redis loses its data

    def _translated(self, error: redis.RedisError) -> ShunterError:
        if isinstance(error, redis.AuthenticationError):
            return Refused(f"Redis at {self.address} refused the login: check user and password")
        if isinstance(error, exceptions.NoPermissionError):
            return Forbidden(f"Redis at {self.address} forbids this: {error}")
        if isinstance(error, exceptions.OutOfMemoryError):
            return OutOfMemory(f"Redis at {self.address} is out of memory")
        if isinstance(error, (*_TRANSIENT, exceptions.NoScriptError)) or str(error).startswith(
            _TRANSIENT_PREFIXES
        ):
            if hasattr(self, "_connection"):
                self.close()
            return Unavailable(f"can't reach Redis at {self.address}: {self._cause(error)}")
        if "HELLO" in str(error) and "unknown command" in str(error):
            return Refused(f"Redis at {self.address} is too old: Shunter needs 7.0 or later")
        return Refused(f"Redis at {self.address} refused a command: {error}")

    def _cause(self, error: redis.RedisError) -> str:
        if isinstance(error, exceptions.MovedError) and not self.address.is_cluster:
            return "another cluster node has the namespace; use redis+cluster://"
        if isinstance(error, exceptions.AskError | exceptions.TryAgainError):
            return "the namespace is moving between cluster nodes"
        if isinstance(error.__context__, ConnectionRefusedError):
            return "nothing listens there; start Redis or `shunter dev APP`, or set SHUNTER_URL"
        return str(error)

    def _open(self) -> Any:
        if not self._connection.is_connected:
            raise Unavailable(f"can't reach Redis at {self.address}: the connection is closed")
        return self._connection

    def send(self, *commands: Command) -> None:
        connection = self._open()
        # redis-py's own packing takes ten times as long, on every hop of a task's way.
        packed = b"".join([_pack_command(tuple(command)) for command in commands])
        try:
            connection.send_packed_command([packed], check_health=False)
        except redis.RedisError as error:
            raise self._translated(error) from None

    def read(self) -> Any:
        try:
            return self._open().read_response()
        except redis.RedisError as error:
            raise self._translated(error) from None

    def has_reply(self, timeout_s: float = 0) -> bool:
        try:
            return bool(self._open().can_read(timeout_s))
        except redis.RedisError as error:
            raise self._translated(error) from None

    def call(self, *command: str | bytes | int) -> Any:
        self.send(command)
        return self.read()

    def pipeline(self, commands: Sequence[Command]) -> list[Any]:
        self.send(*commands)
        try:
            return [self.read() for _ in commands]
        except BaseException:
            self.close()  # unread replies would answer later commands
            raise

    def script_command(self, name: str, *arguments: object) -> Command:
        """The arguments reach Lua as one msgpack array, with bytes as strings."""
        source, sha = script(name)
        packed = msgpack.packb(arguments, use_bin_type=False)
        # In a half-moved slot a script would stop, unfinished, at the first key that is elsewhere.
        # Naming a key that never exists makes the cluster refuse it whole until the move is over.
        keys = (2, self.keys.meta, f"{self.keys.prefix}absent")
        if name in self._loaded:
            return ("EVALSHA", sha, *keys, packed)
        self._loaded.add(name)
        return ("EVAL", source, *keys, packed)

    def run(self, name: str, *arguments: object) -> Any:
        return self.call(*self.script_command(name, *arguments))

    def carried(self, payloads: list[bytes], *, accepted: bool) -> Sequence[bytes | list[str]]:
        """Payloads as scripts take them: each itself, or the key it was uploaded to, in a list.

        Work that was already `accepted` must go on when Redis is full.
        """
        if max(map(len, payloads), default=0) <= INLINE_BYTES:
            return payloads
        return [p if len(p) <= INLINE_BYTES else [self._upload(p, accepted)] for p in payloads]

    def _upload(self, payload: bytes, accepted: bool) -> str:
        key = self.keys.upload(random_id())
        try:
            self.call("SET", key, payload, "PX", UPLOAD_TTL_MS)
        except OutOfMemory:
            if not accepted:
                raise
            self.run("upload", key, payload, UPLOAD_TTL_MS)
        return key

    def fileno(self) -> int:
        return int(self._open()._get_socket().fileno())

    def close(self) -> None:
        self._connection.disconnect()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def pairs(flat: list[Any]) -> dict[str, Any]:
    """A hash or stream entry, by field name."""
    return {name.decode(errors="replace"): v for name, v in zip(flat[::2], flat[1::2], strict=True)}


def after(entry_id: bytes) -> str:
    """The lowest stream id above this one, for XTRIM MINID."""
    ms, _, sequence = entry_id.partition(b"-")
    return f"{int(ms)}-{int(sequence) + 1}"

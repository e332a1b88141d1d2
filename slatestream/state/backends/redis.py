"""State in Redis, shared by a group of workers.

Under `slatestream:GROUP:` it keeps:

    learner      a lease, which names the one worker that may write
    epoch        grows with each election, and so aborts a write that a stale learner began

and the checkpoint, the workers' reports and the dashboard's history.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

import msgspec
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from slatestream.errors import InputError, UnavailableError
from slatestream.state.backends.base import (
    Changes,
    Checkpoint,
    CheckpointStore,
    Offsets,
    decode_emitted_offsets,
    make_state_error,
)
from slatestream.state.backends.redis_checkpoint import RedisCheckpoint

_ACQUIRE_LEASE_SCRIPT = """
local holder = redis.call('GET', KEYS[1])
if holder and holder ~= ARGV[1] then return 0 end
redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
local epoch = redis.call('GET', KEYS[2])
if epoch and not string.match(epoch, '^[1-9]%d*$') then
    redis.call('DEL', KEYS[2])
    epoch = false
end
return holder and epoch or redis.call('INCR', KEYS[2])
"""
_RELEASE_LEASE_SCRIPT = (
    "if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end"
)


class RedisStore(CheckpointStore):
    """`worker` holds the lease for `lease` seconds after each `acquire_lease`."""

    def __init__(self, url: str, group: str, worker: str, lease: float) -> None:
        self._address = url.rpartition("@" if "@" in url else "://")[2].partition("?")[0]
        self._prefix, self._worker = f"slatestream:{group}:", worker
        self._lease_ms = round(lease * 1000)
        self.location = f"{self._prefix}* in Redis at {self._address}"
        try:
            if "@" in url and "@" not in urlsplit(url).netloc:
                raise ValueError("the password holds a character that ends the host")
            self._redis: Any = redis.Redis.from_url(
                url, socket_connect_timeout=2, socket_timeout=10, retry=Retry(NoBackoff(), 0)
            )
        except ValueError:  # its message could quote the password
            raise InputError(
                "the state's URL is not like redis://[USER:PASSWORD@]HOST:PORT/DB; "
                "percent-encode any punctuation in the password"
            ) from None
        self._checkpoint = RedisCheckpoint(self._redis, self._prefix)
        with self._translate_errors():
            self._redis.ping()

    def acquire_lease(self) -> bool:
        with self._translate_errors():
            return self._acquire_epoch() > 0

    def read(self, *, full: bool = False) -> Checkpoint | None:
        with self._translate_errors():
            return self._checkpoint.read(full=full)

    def write(self, checkpoint: Checkpoint) -> None:
        with self._translate_errors():
            self._checkpoint.write(checkpoint, self._acquire_epoch())

    def sample_rows(self) -> Changes:
        with self._translate_errors():
            return self._checkpoint.sample_rows()

    def request_full_write(self) -> None:
        with self._translate_errors():
            self._redis.set(self._get_key("damaged"), self._worker)

    def exchange_reports(self, report: bytes) -> list[bytes]:
        index_key, own_key = (
            self._get_key("workers"),
            self._get_key(f"worker:{self._worker}").encode(),
        )
        with self._translate_errors():
            pipeline = (
                self._redis.pipeline()
                .set(own_key, report, px=self._lease_ms)
                .sadd(index_key, own_key)
            )
            peer_keys = sorted(set(pipeline.smembers(index_key).execute()[-1]) - {own_key})
            reports = dict(
                zip(peer_keys, self._redis.mget(peer_keys) if peer_keys else [], strict=True)
            )
            if expired_keys := [key for key, peer_report in reports.items() if peer_report is None]:
                self._redis.srem(index_key, *expired_keys)
        return [peer_report for peer_report in reports.values() if peer_report]

    def write_emitted_offsets(self, partitions: list[int], offsets: Offsets) -> None:
        fields = dict.fromkeys(partitions, msgspec.json.encode(offsets))
        with self._translate_errors():
            self._redis.hset(self._get_key("emitted"), mapping=fields)

    def read_emitted_offsets(self) -> dict[int, Offsets]:
        with self._translate_errors():
            fields = self._redis.hgetall(self._get_key("emitted"))
        return decode_emitted_offsets(fields.items())

    def append_to_list(self, name: str, entry: bytes, keep: int) -> None:
        key = self._get_key(f"list:{name}")
        with self._translate_errors():
            self._redis.pipeline().rpush(key, entry).ltrim(key, -keep, -1).execute()

    def read_list(self, name: str, last: int) -> list[bytes]:
        with self._translate_errors():
            return (
                list(self._redis.lrange(self._get_key(f"list:{name}"), -last, -1)) if last else []
            )

    def close(self) -> None:
        with suppress(redis.RedisError):  # both keys expire anyway
            self._redis.eval(_RELEASE_LEASE_SCRIPT, 1, self._get_key("learner"), self._worker)
            self._redis.delete(self._get_key(f"worker:{self._worker}"))
        self._redis.close()

    def _get_key(self, name: str) -> str:
        return self._prefix + name

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except redis.RedisError as error:
            # After a failover, open connections lead to the old primary, which is read-only.
            self._redis.connection_pool.disconnect(inuse_connections=False)
            # A failed command is quoted with its arguments, which are users' rows.
            reason = str(error).rpartition("caused error: ")[2]
            raise UnavailableError(f"cannot use Redis at {self._address}: {reason}") from None
        except ValueError as error:
            raise make_state_error(self.location, error) from None

    def _acquire_epoch(self) -> int:
        """Return the epoch in which this worker is the learner, or 0 if another is."""
        keys = self._get_key("learner"), self._get_key("epoch")
        return int(self._redis.eval(_ACQUIRE_LEASE_SCRIPT, 2, *keys, self._worker, self._lease_ms))

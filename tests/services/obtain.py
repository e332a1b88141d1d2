"""Fetches Apache Kafka and Redis for the tests, into the user's cache directory.

Run it once: `python tests/services/obtain.py`. It reports what it cannot install, and then
fails only if the `CI` environment variable is set.
"""

import hashlib
import os
import re
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import platformdirs

POM = Path(__file__).with_name("pom.xml")
CACHE = platformdirs.user_cache_path("slatestream") / "test-services"
KAFKA_JARS = CACHE / f"kafka-{hashlib.sha256(POM.read_bytes()).hexdigest()[:12]}"
REDIS_HOME = CACHE / "redis-8"


@cache
def read_redis_version(path: str) -> int:
    """Return the major version of a redis-server executable."""
    output = subprocess.run([path, "--version"], capture_output=True, text=True).stdout
    return int(match[1]) if (match := re.search(r" v=(\d+)", output)) else 0


def find_redis() -> str | None:
    """Return the newer of the redis-server on PATH and the one in the cache."""
    paths = shutil.which("redis-server"), shutil.which("redis-server", path=REDIS_HOME / "bin")
    return max(filter(None, paths), key=read_redis_version, default=None)


def describe_missing_redis() -> str | None:
    """Return how to install Redis, or None if it is installed."""
    if not find_redis():
        return "redis-server is missing: install it, or micromamba and run tests/services/obtain.py"
    return None


def describe_missing_redis_8() -> str | None:
    """Return the same for Redis 8, which unlike Redis 7.0 limits the size of a transaction."""
    if not (path := find_redis()) or read_redis_version(path) < 8:
        return "Redis 8 is missing: install it, or micromamba and run tests/services/obtain.py"
    return None


def describe_missing_kafka() -> str | None:
    """Return how to install Kafka, or None if it is installed."""
    if not shutil.which("java"):
        return "java is missing: Kafka needs Java 17 or later"
    if not KAFKA_JARS.is_dir():
        return "Kafka is missing: install Maven (mvn) and run tests/services/obtain.py"
    return None


def fetch_kafka() -> None:
    if KAFKA_JARS.is_dir() or not shutil.which("mvn"):
        return
    partial = KAFKA_JARS.with_suffix(".partial")
    goal = ["dependency:copy-dependencies", f"-DoutputDirectory={partial}"]
    if subprocess.run(["mvn", "--quiet", "--batch-mode", "--file", POM, *goal]).returncode == 0:
        partial.rename(KAFKA_JARS)


def fetch_redis() -> None:
    if describe_missing_redis_8() and shutil.which("micromamba"):
        source = ["--channel", "conda-forge", "redis-server>=8"]
        subprocess.run(["micromamba", "create", "--yes", "--quiet", "-p", REDIS_HOME, *source])


if __name__ == "__main__":
    CACHE.mkdir(parents=True, exist_ok=True)
    fetch_kafka()
    fetch_redis()
    problems = list(filter(None, [describe_missing_kafka(), describe_missing_redis_8()]))
    for problem in problems:
        print(problem, file=sys.stderr)
    sys.exit(1 if problems and os.environ.get("CI") else 0)

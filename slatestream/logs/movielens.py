"""Downloads MovieLens data sets by name."""

import os
import re
import sys
import zipfile
from pathlib import Path
from tempfile import TemporaryDirectory

lazy import pooch
lazy from platformdirs import user_cache_path

from slatestream.errors import InputError

DATA_SETS = (
    *("ml-100k", "ml-1m", "ml-10m", "ml-20m", "ml-25m", "ml-32m"),
    *("ml-latest-small", "ml-latest"),
)
_DEFAULT_URL = "https://files.grouplens.org/datasets/movielens"
_TERMS = """\
{name} belongs to GroupLens Research at the University of Minnesota. In short, its terms are:
  - It is for research. Commercial use needs GroupLens's permission.
  - Do not redistribute it, unless its README allows that, or imply GroupLens's endorsement.
  - Cite F. M. Harper and J. A. Konstan (2015), The MovieLens Datasets: History and Context.
The full terms are in the README inside {path}"""


def download_data_set(name: str) -> Path:
    """Return the path of a data set's zip. The first call prints its terms and downloads it."""
    cache = Path(os.environ.get("SLATESTREAM_CACHE") or user_cache_path("slatestream"))
    if (path := cache / f"{name}.zip").exists():
        return path
    url = f"{os.environ.get('SLATESTREAM_MOVIELENS_URL', _DEFAULT_URL).rstrip('/')}/{path.name}"
    print(_TERMS.format(name=name, path=path), file=sys.stderr)
    pooch.get_logger().setLevel("WARNING")
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=cache) as directory:
            checksum = _fetch_checksum(f"{url}.md5", directory)
            file = pooch.retrieve(url, checksum, path.name, directory, progressbar=True)
            zipfile.ZipFile(file).close()
            return Path(file).replace(path)
    except (OSError, ValueError, zipfile.BadZipFile) as error:
        raise InputError(
            f"could not download {url}: {error}. Fetch it another way, and pass the zip's path."
        ) from None


def _fetch_checksum(url: str, directory: str) -> str | None:
    """Return the MD5 that is published beside a zip, or None if a mirror has no such file."""
    try:
        content = Path(pooch.retrieve(url, None, path=directory)).read_bytes()
    except OSError as error:
        if getattr(getattr(error, "response", None), "status_code", None) not in (403, 404):
            raise
        print(f"{url} was not found, so no checksum is verified.", file=sys.stderr)
        return None
    if not (digest := re.search(rb"\b[0-9a-fA-F]{32}\b", content)):
        raise ValueError(f"{url} holds no MD5 checksum")
    return f"md5:{digest[0].decode()}"

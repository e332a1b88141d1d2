"""Titles and descriptions as vectors, through sentence-transformers."""

import dataclasses

import numpy as np
from numpy.typing import NDArray
lazy from sentence_transformers import SentenceTransformer
lazy from transformers.utils.logging import disable_progress_bar

from slatestream.errors import InputError, SlatestreamError


class TextEncoder:
    """A model named by its hub name, which is downloaded once, or by its directory."""

    def __init__(self, name: str) -> None:
        # Faust's bound on click holds huggingface_hub at 1.16, which imports this pre-3.15 name.
        vars(dataclasses).setdefault("_MISSING_TYPE", type(dataclasses.MISSING))
        try:
            disable_progress_bar()  # it would break into a server's log
            self._model = SentenceTransformer(name, device="cpu")
        except ImportError as error:
            raise SlatestreamError(
                'a text model needs sentence-transformers: run pip install ".[text]" in the '
                "slatestream checkout"
            ) from error
        except (OSError, ValueError) as error:
            raise InputError(f"cannot load the text model {name!r}: {error}") from error

    def encode(self, texts: list[str]) -> NDArray[np.float32]:
        """Return a unit vector for each text."""
        vectors = self._model.encode(
            texts, batch_size=64, normalize_embeddings=True, show_progress_bar=False
        )
        return np.asarray(vectors, np.float32)

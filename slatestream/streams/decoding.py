"""Decodes HTTP bodies and Kafka records into events, using the mapping in the settings."""

import codecs
import json
import math
from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np

from slatestream.errors import EventError, InputError
from slatestream.events import Event, Item, Rating, parse_events
from slatestream.streams.mapping import IGNORED, RecordMapper
from slatestream.streams.ratings import OffScaleError, observe_ratings
from slatestream.streams.settings import MappingSettings

MAX_NESTING = 32

_NON_DELIMITERS = bytes(set(range(256)) - set(b'"[]{}'))
_DEPTH_STEP = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_SETTING_HINTS = (
    ("missing required field", "mapping.fields"),
    ("the types are", "mapping.types"),
    ("milliseconds", "mapping.time_unit"),
)
_JSON_ERRORS = (msgspec.DecodeError, UnicodeError)
_BOMS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)

_json_decoder = msgspec.json.Decoder()
_event_decoder: msgspec.json.Decoder[Event] = msgspec.json.Decoder(Event)


class MalformedError(InputError):
    """Bytes that are not JSON, or are nested too deeply."""


def decode_json(text: bytes, *, lines: bool = False) -> Any:
    """Decode one JSON value, or a list of them from JSON Lines."""
    text = _remove_bom(text)
    _validate_nesting(text)
    try:
        return _json_decoder.decode_lines(text) if lines else _json_decoder.decode(text)
    except _JSON_ERRORS as error:
        raise MalformedError(f"not JSON: {error}") from None


def _remove_bom(text: bytes) -> bytes:
    """Return text that begins with a byte order mark as UTF-8 without one."""
    if not text.startswith(_BOMS):
        return text
    try:
        # Concatenated files of JSON Lines have one at the start of each.
        return text.decode(json.detect_encoding(text)).replace("\n\ufeff", "\n").encode()
    except UnicodeDecodeError as error:
        raise MalformedError(f"not JSON: {error.reason}") from None


def _validate_nesting(text: bytes) -> None:
    if text.count(b"[") + text.count(b"{") <= MAX_NESTING:
        return
    delimiters = (
        text.replace(b"\\\\", b"").replace(b'\\"', b"").translate(_DEPTH_STEP, _NON_DELIMITERS)
    )
    steps = np.frombuffer(delimiters, np.int8)
    quotes = steps == ord('"')
    in_string = np.logical_xor.accumulate(quotes) | quotes
    if steps[~in_string].cumsum(dtype=np.int32).max(initial=0) > MAX_NESTING:
        raise MalformedError(f"JSON is nested more than {MAX_NESTING} deep")


class Decoder:
    """Each method returns valid events with times, or raises `InputError`."""

    def __init__(
        self,
        mapping: MappingSettings,
        rating_scale: float,
        get_vector_length: Callable[[], int] = lambda: 0,
    ) -> None:
        """`get_vector_length` returns the length of the model's item vectors, or 0 for none."""
        self.rating_scale, self._get_vector_length = rating_scale, get_vector_length
        self.ignored_count = 0
        """Events of an ignored type in all the bodies and records that were valid."""
        self.kept_positions: list[int] = []
        """The index among its records of each event that `parse_records` last returned."""
        self._source_scale = mapping.rating_scale
        self.source_scale = mapping.rating_scale or rating_scale
        """The highest valid rating of a post, or of a record that the mapping applies to."""
        self._mapper = RecordMapper(mapping)

    def decode_body(self, body: bytes) -> list[Event]:
        """Decode a JSON array or JSON Lines. Type names are mapped; field names are not."""
        body = _remove_bom(body)
        records = decode_json(body, lines=not body.lstrip().startswith(b"["))
        records = list(map(self._mapper.map_post, records))
        return self.parse_records(records, source_scale=self._source_scale)

    def decode_record(
        self, value: bytes | None, key: bytes | None, topic: str, arrival: float, *, is_native: bool
    ) -> list[Event]:
        """Decode a Kafka record: an event, an array or a tombstone. A native one is not mapped."""
        if value is None:
            return []
        is_unmapped = is_native or self._mapper.is_identity
        if is_unmapped and (event := self._decode_fast_path(value, arrival)):
            return [event]
        decoded = decode_json(value)
        records = decoded if isinstance(decoded, list) else [decoded]
        if is_native:
            return self.parse_records(records, arrival)
        envelope = {"@topic": topic, "@key": key and key.decode(errors="surrogateescape")}
        mapped: list[Any] = []
        positions: list[int] = []
        for position, record in enumerate(records):
            try:
                mapped += self._mapper.map_record(record, envelope, arrival)
            except EventError as error:
                raise EventError(position, error.field, error.reason) from None
            positions += [position] * (len(mapped) - len(positions))
        try:
            return self.parse_records(mapped, arrival, self._source_scale)
        except OffScaleError:
            raise
        except EventError as error:
            hints = (
                f" (see {name})" for pattern, name in _SETTING_HINTS if pattern in error.reason
            )
            reason = error.reason + next(hints, "")
            raise EventError(positions[error.position], error.field, reason) from None

    def parse_records(
        self, records: list[Any], arrival: float | None = None, source_scale: float | None = None
    ) -> list[Event]:
        """Validate records in the native schema, with ratings up to `source_scale`."""
        # Ignored records are removed only afterwards, so that an error has the right index.
        events = parse_events(records, rating_scale=math.inf, arrival=arrival)
        self._scale_ratings(events, source_scale)
        self._validate_vectors(events)
        self.kept_positions = [n for n, record in enumerate(records) if record is not IGNORED]
        self.ignored_count += len(events) - len(self.kept_positions)
        return [events[position] for position in self.kept_positions]

    def _decode_fast_path(self, value: bytes, arrival: float) -> Event | None:
        """Decode an event that is in the native schema directly, or return None."""
        _validate_nesting(value)
        try:
            event = _event_decoder.decode(value)
        except _JSON_ERRORS:
            return None
        if type(event) is Rating and event.value > self.rating_scale:
            return None
        if type(event) is Item and event.vector:
            return None
        if event.time is None:
            event.time = arrival
        return event

    def _scale_ratings(self, events: list[Event], source_scale: float | None) -> None:
        """Convert ratings from `source_scale`, or raise `OffScaleError` if one exceeds it."""
        scale = source_scale or self.rating_scale
        for index, event in enumerate(events):
            if type(event) is not Rating:
                continue
            if event.value > scale:
                setting = "mapping.rating_scale" if source_scale else "rating_scale"
                reason = f"{event.value:g} is not within the {setting} setting, {scale:g}"
                error = OffScaleError(index, "value", reason)
                error.observations = observe_ratings(events, scale)
                raise error
        if scale != self.rating_scale:
            for event in events:
                if type(event) is Rating:
                    event.value = min(event.value * self.rating_scale / scale, self.rating_scale)

    def _validate_vectors(self, events: list[Event]) -> None:
        """Validate vector lengths. The engine does too, but after acknowledgement."""
        length = 0
        for position, event in enumerate(events):
            if type(event) is Item and event.vector:
                length = length or self._get_vector_length() or len(event.vector)
                if len(event.vector) != length:
                    reason = f"has {len(event.vector)} numbers, but other items' have {length}"
                    raise EventError(position, "vector", reason)

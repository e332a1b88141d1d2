"""The engine's settings as flags, generated from `Settings` so that each is defined once."""

import dataclasses
from collections.abc import Collection
from typing import TYPE_CHECKING, Annotated, Any, get_type_hints

import docstring_parser
import msgspec
from cyclopts import Parameter

from slatestream.config import Settings


class _Options:
    def get_overrides(self) -> dict[str, Any]:
        """Return the settings that were given on the command line."""
        return {name: value for name, value in vars(self).items() if value is not None}


def _make_options_class(excluded: Collection[str] = ()) -> Any:
    """Return a dataclass with an optional field per setting, which cyclopts turns into flags."""
    parameters = docstring_parser.parse_from_object(Settings).params
    descriptions = {entry.arg_name: entry.description or "" for entry in parameters}
    field_types = get_type_hints(Settings)
    flags: list[tuple[str, Any, None]] = []
    for field in msgspec.structs.fields(Settings):
        if field.name not in (*excluded, "scenarios"):
            shows_default = field.default is not None and not isinstance(field.default, bool)
            help_text = descriptions.get(field.name, "") + (
                f" Default: {field.default}." if shows_default else ""
            )
            flag: Any = Annotated[field_types[field.name] | None, Parameter(help=help_text)]
            flags.append((field.name, flag, None))
    options_class = dataclasses.make_dataclass(
        "SettingsOptions", flags, bases=(_Options,), frozen=True, kw_only=True
    )
    return Parameter(name="*", group="Engine settings")(options_class)


if TYPE_CHECKING:
    SettingsOptions = _Options
    LogSettingsOptions = _Options
else:
    SettingsOptions = _make_options_class()
    # For a command that also takes `LogOptions`, which has these two flags.
    LogSettingsOptions = _make_options_class(excluded={"repeats", "rating_scale"})

NO_SETTINGS = SettingsOptions()
"""The default of a command's `settings` parameter."""
NO_LOG_SETTINGS = LogSettingsOptions()

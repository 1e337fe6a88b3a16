"""Checks of the settings that go with a model's every request."""

from collections.abc import Iterable
from typing import Any

from strop.runtime.checks import check_settings
from strop.runtime.encoding import plain
from strop.runtime.errors import ConfigError

_OWN_FIELDS = {"model", "messages", "input", "stream", "tools", "response_format", "n"}
_RENAMED = {
    "max_completion_tokens": "max_tokens",
    "max_output_tokens": "max_tokens",
    "extra_headers": "headers",
    "default_headers": "headers",
    "api_base": "base_url",
    "azure_endpoint": "base_url",
    "key": "api_key",
    "apikey": "api_key",
    "token": "api_key",
    "auth_token": "api_key",
}


def check_setting_names(names: Iterable[str]) -> None:
    for name in names:
        if name in _RENAMED:
            raise ConfigError(f"strop calls {name} {_RENAMED[name]}, on every provider.")
        if name in _OWN_FIELDS:
            raise ConfigError(f"{name} is not a setting: strop fills it in for each request.")


def checked_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """The settings as plain JSON, less those that are `None`."""
    settings |= settings.pop("extra_body", None) or {}
    check_setting_names(settings)
    check_settings(settings)
    cap = settings.get("max_tokens")
    if cap is not None and not (type(cap) is int and cap > 0):
        raise ConfigError(f"max_tokens is a whole number above 0, not {cap!r}.")
    return {name: plain(value) for name, value in settings.items() if value is not None}

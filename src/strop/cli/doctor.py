"""`strop doctor`: how strop is set up here. It contacts no server and prints no key."""

import sys

from strop.cli import flags

_EXTRAS = {
    "inspect": "inspect_ai",
    "local": "mistralrs",
    "math": "math_verify",
    "mcp": "mcp",
    "otel": "opentelemetry",
    "parquet": "pyarrow",
    "pydantic-ai": "pydantic_ai",
    "ray": "ray",
    "sandbox": "pydantic_monty",
}


def doctor(as_json: flags.JsonFlag = False) -> None:
    """Show which providers are configured, and where the cache and logs are."""
    from dataclasses import asdict
    from importlib.metadata import version
    from importlib.util import find_spec

    from strop.display.report import Report
    from strop.models.providers.chat import provider_statuses
    from strop.runtime.calls.scope import cache_dir, log_dir

    providers = provider_statuses()
    extras = [extra for extra, package in _EXTRAS.items() if find_spec(package)]
    setup = {
        "strop": version("strop"),
        "python": sys.version.split()[0],
        "cache": str(cache_dir().absolute()),
        "logs": str(log_dir().absolute()),
    }
    if as_json:
        flags.print_json({**setup, "extras": extras, "providers": list(map(asdict, providers))})
        return
    lines = []
    for provider in providers:
        details = ", ".join(filter(None, (provider.variable, provider.endpoint))) or "in process"
        state = f"configured ({details})" if provider.configured else f"no: {provider.hint}"
        lines.append((provider.name, state))
    print(Report("Providers", lines).text())
    print(Report("Set-up", [*setup.items(), ("extras", ", ".join(extras) or "none")]).text())

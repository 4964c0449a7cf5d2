"""`pytest --potatoq-alias`, or `potatoq_alias = true` among pytest's settings."""

from __future__ import annotations

import pytest

from potatoq.compat import install
from potatoq.exceptions import ImproperlyConfigured

_HELP = "Make `import celery` give potatoq."


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--potatoq-alias", action="store_true", help=_HELP)
    parser.addini("potatoq_alias", _HELP, type="bool", default=False)


# First, since pytest-django imports the project in this same hook.
@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    if early_config.known_args_namespace.potatoq_alias or early_config.getini("potatoq_alias"):
        try:
            install()
        except ImproperlyConfigured as error:
            raise pytest.UsageError(str(error)) from None

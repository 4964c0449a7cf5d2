"""The version, in the forms that Celery gives its own."""

from typing import NamedTuple

from potatoq._version import __version__


class version_info_t(NamedTuple):
    major: int
    minor: int
    micro: int
    releaselevel: str = ""
    serial: str = ""


VERSION_BANNER = __version__
_major, _minor, _micro = map(int, VERSION_BANNER.split("."))
VERSION = version_info = version_info_t(_major, _minor, _micro)

"""`potatoq run` puts this folder on PYTHONPATH, so each Python that the command starts runs this first."""

import os
import sys
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec


def _install_alias() -> None:
    if find_spec("potatoq"):
        from potatoq.compat import install

        install()
    elif find_spec("celery"):
        print(f"potatoq is not installed for {sys.executable}, which will use Celery.", file=sys.stderr)


def _run_shadowed_sitecustomize() -> None:
    here = os.path.dirname(__file__)
    spec = PathFinder.find_spec("sitecustomize", [folder for folder in sys.path if folder != here])
    if spec and spec.loader:
        spec.loader.exec_module(sys.modules.setdefault("_shadowed_sitecustomize", module_from_spec(spec)))


_install_alias()
_run_shadowed_sitecustomize()

"""Runs a program written for Celery on either product."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

PROGRAMS = Path(__file__).parent / "programs"


def copy_programs(folder, product):
    """For potatoq the imports are swapped, and nothing else."""
    shutil.copytree(PROGRAMS, folder, ignore=shutil.ignore_patterns("__pycache__"))
    for path in folder.rglob("*.py"):
        path.write_text(re.sub(r"^( *from )celery\b", rf"\1{product}", path.read_text(), flags=re.M))
    return folder


def observe(folder, program, **env):
    done = subprocess.run(
        [sys.executable, f"{program}.py"], cwd=folder, env=os.environ | env, capture_output=True, text=True
    )
    assert done.returncode == 0, (
        f"{program} failed on {folder.name}:\n{done.stdout[-3000:]}{done.stderr[-4000:]}"
    )
    lines = [line for line in done.stdout.splitlines() if line.startswith("SEEN ")]
    return [json.loads(line.removeprefix("SEEN ")) for line in lines]


def differences(on_celery, on_potatoq):
    """One paragraph for each observation that is not as it should be."""
    assert on_celery
    found = []
    for theirs, ours in zip(on_celery, on_potatoq, strict=True):
        wanted = {"value": ours["expected"]} if "expected" in ours else theirs["seen"]
        if lines := list(_unequal(wanted, ours["seen"], "")):
            found.append("\n".join([ours["label"], *lines[:6]]))
        elif "expected" in ours and theirs["seen"] == wanted:
            found.append(f"{ours['label']}\n    is no longer a difference")
    return found


def _unequal(wanted, got, path):
    if isinstance(wanted, dict) and isinstance(got, dict) and wanted.keys() & got.keys():
        for key in wanted | got:
            yield from _unequal(wanted.get(key, "<absent>"), got.get(key, "<absent>"), f"{path}.{key}")
    elif isinstance(wanted, list) and isinstance(got, list) and len(wanted) == len(got):
        for index, pair in enumerate(zip(wanted, got, strict=True)):
            yield from _unequal(*pair, f"{path}[{index}]")
    elif wanted != got or type(wanted) is not type(got):
        yield f"    {path}: wanted {json.dumps(wanted)[:300]}, got {json.dumps(got)[:300]}"

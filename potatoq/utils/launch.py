"""For running this program's command line again."""

import os

folder: str | None = None  # where it was run, if that is no longer the current folder


def change_folder(path: str) -> None:
    global folder
    folder = folder or os.getcwd()
    os.chdir(path)

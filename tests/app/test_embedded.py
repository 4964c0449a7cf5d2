"""`Potatoq`, the app that needs no server."""

import subprocess
import sys

PROJECT = """
import pickle, sys, threading
from potatoq import Potatoq, current_app

app = Potatoq("proj")

@app.task
def add(x, y):
    return x + y

if __name__ == "__main__":
    add.delay(1, 2)
    assert not {"kombu", "asyncio", "click", "redis"} & set(sys.modules)
    thread = threading.Thread(target=lambda: print(current_app.broker_url()))
    thread.start()
    thread.join()
    print(app.broker_url(), app.backend_cls, pickle.loads(pickle.dumps(app)).broker_url())
"""


def test_its_file_is_beside_its_module_wherever_it_is_started(tmp_path):
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "proj.py").write_text(PROJECT)
    done = subprocess.run(
        [sys.executable, "../proj.py"], cwd=tmp_path / "elsewhere", capture_output=True, text=True
    )
    assert done.stdout.split() == [f"sqlite:///{tmp_path}/proj.sqlite3"] * 4, done.stderr
    assert (tmp_path / "proj.sqlite3").exists()

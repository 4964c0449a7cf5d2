import io
import logging
import os
import sys
from types import SimpleNamespace
from unittest import mock

import pytest

from potatoq import signals
from potatoq.app import annotations
from potatoq.app.log import Logging
from potatoq.app.settings import Settings
from potatoq.utils.log import ColorFormatter, get_task_logger


@pytest.fixture
def log(monkeypatch):
    loggers = [logging.getLogger(name) for name in (None, "celery", "celery.task")]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        monkeypatch.setattr(logger, "handlers", [])
        monkeypatch.setattr(logger, "propagate", True)
    monkeypatch.setattr(Logging, "_setup", False)
    with mock.patch.dict(os.environ):
        yield Logging(SimpleNamespace(conf=Settings({"worker_log_format": "%(levelname)s %(message)s"})))
    logging.captureWarnings(False)
    for logger, level in zip(loggers, levels, strict=True):
        logger.setLevel(level)


def test_task_lines_name_the_task_and_carry_no_control_characters(log, monkeypatch):
    task = SimpleNamespace(name="evil\x1b[2J\n", request=SimpleNamespace(id="1"))
    monkeypatch.setattr("potatoq.app.log.get_current_task", lambda: task)
    log.setup("info", stream := io.StringIO())
    get_task_logger("proj.tasks").info("hello\x07")
    assert stream.getvalue().endswith("evil\\x1b[2J\\n[1]: hello\\x07\n")
    assert stream.getvalue().count("\n") == 1


def test_prints_become_log_lines(log):
    with mock.patch.multiple(sys, stdout=sys.stdout, stderr=sys.stderr):
        log.setup("info", stream := io.StringIO(), redirect_stdouts=True)
        print("hello")
    assert stream.getvalue() == "WARNING hello\n"


def test_the_log_file_is_named_after_the_worker(log, tmp_path):
    log.setup("info", f"{tmp_path}/%n%I.log", hostname="w1@host")
    logging.getLogger("any").info("hello")
    for name in (None, "celery.task"):
        logging.getLogger(name).handlers[-1].close()
    assert (tmp_path / "w1.log").read_text() == "INFO hello\n"


def test_a_setup_logging_receiver_takes_over(log):
    seen = {}

    @signals.setup_logging.connect
    def receiver(**named):
        seen.update(named)

    stdout, handlers = sys.stdout, logging.getLogger().handlers[:]
    log.setup("debug", redirect_stdouts=True)
    signals.setup_logging.disconnect(receiver)
    assert seen["loglevel"] == logging.DEBUG
    assert (sys.stdout, logging.getLogger().handlers) == (stdout, handlers)


def test_without_hijacking_the_projects_handler_stays(log):
    log.app.conf.worker_hijack_root_logger = False
    logging.getLogger().handlers = [own := logging.StreamHandler(io.StringIO())]
    log.setup("info")
    assert logging.getLogger().handlers == [own]


def test_only_the_message_is_coloured():
    record = logging.makeLogRecord({"msg": "no", "levelname": "ERROR"})
    assert ColorFormatter("no: %(message)s").format(record) == "no: \x1b[1;31mno\x1b[0m"


def test_annotations_give_the_first_for_the_task_then_the_first_for_all():
    class ByObject:
        def annotate(self, task):
            return {"by": "object"} if task.name == "b" else None

    prepared = annotations.prepare(
        [ByObject(), {"a": {"x": 1}, "b": {"x": 2}, "*": {"y": 1}}, {"*": {"y": 2}}]
    )
    assert list(annotations.resolve_all(prepared, SimpleNamespace(name="a"))) == [{"x": 1}, {"y": 1}]
    assert list(annotations.resolve_all(prepared, SimpleNamespace(name="b"))) == [{"by": "object"}, {"y": 1}]

import pytest

SENTRY = """
    import sentry_sdk
    from sentry_sdk.integrations.celery import CeleryIntegration

    class ToRecords(sentry_sdk.Transport):
        def capture_envelope(self, envelope):
            for item in envelope.items:
                payload = json.loads(item.get_bytes())
                for each in payload["items"] if item.type == "span" else [payload]:
                    record(item.type, each)

        def flush(self, timeout, callback=None):
            record("flush", os.getpid())

    def start_sentry(**options):
        sentry_sdk.init("http://key@localhost/1", transport=ToRecords, traces_sample_rate=1, **options)

    @app.task(name="divide", bind=True)
    def divide(self, x):
        record("pid", os.getpid())
        if x is None and not self.request.retries:
            raise self.retry(countdown=0)
        return 1 / (1 if x is None else x)
"""


def of_kind(project, kind):
    return [payload for each, payload in project.records() if each == kind]


@pytest.mark.parametrize("pool", ["prefork", "threads"])
def test_sentry_turns_itself_on_and_reports_errors_in_the_senders_trace(
    make_project, sqlite_url, as_web_process, pool
):
    project = make_project(sqlite_url, SENTRY + "\n    start_sentry()")
    worker = project.worker("-P", pool)
    trace_id, task_id = as_web_process(
        project,
        """
        with sentry_sdk.start_span(name="request") as span:
            divide.delay(None).get(timeout=60)
            failed = divide.delay(0)
            failed.get(timeout=60, propagate=False)
        print(span.trace_id, failed.id)
        """,
    ).split()
    worker.stop()

    [event] = of_kind(project, "event")
    assert event["exception"]["values"][0]["type"] == "ZeroDivisionError"
    assert event["exception"]["values"][0]["mechanism"]["type"] == "celery"
    assert event["tags"]["celery_task_id"] == task_id
    assert event["contexts"]["trace"]["trace_id"] == trace_id
    runs = [span for span in of_kind(project, "span") if span["name"] == "divide" and span["is_segment"]]
    assert [span["trace_id"] for span in runs] == [trace_id] * 3
    if pool == "prefork":
        assert set(of_kind(project, "pid")) <= set(of_kind(project, "flush"))


@pytest.mark.parametrize("scheduler", ["celery.beat:PersistentScheduler", "custom"])
def test_sentry_monitors_periodic_runs(make_project, sqlite_url, scheduler):
    source = """
    from celery.beat import Scheduler
    from celery.schedules import crontab

    start_sentry(integrations=[CeleryIntegration(monitor_beat_tasks=True)])

    class Impatient(Scheduler):
        def is_due(self, entry):
            return not entry.total_run_count, 60

    if app.conf.beat_scheduler == "custom":
        app.conf.beat_scheduler = Impatient
    app.conf.result_expires = None
    app.conf.beat_schedule = {
        name: {"task": "divide", "schedule": crontab(), "args": [x]} for name, x in [("good", 1), ("bad", 0)]
    }
    """
    project = make_project(sqlite_url, SENTRY + source, beat_scheduler=scheduler, beat_first_look_back=60)
    project.worker()
    project.wait_until(lambda: {"ok", "error"} <= {each["status"] for each in of_kind(project, "check_in")})

    runs = {}
    for each in of_kind(project, "check_in"):
        runs.setdefault((each["monitor_slug"], each["check_in_id"]), []).append(each["status"])
        assert each["monitor_config"]["schedule"] == {"type": "crontab", "value": "* * * * *"}
    outcomes = [(slug, statuses) for (slug, _), statuses in runs.items()]
    assert ("good", ["in_progress", "ok"]) in outcomes
    assert ("bad", ["in_progress", "error"]) in outcomes


def test_opentelemetry_links_each_run_to_its_send(make_project, sqlite_url, as_web_process):
    source = """
    from opentelemetry import trace
    from opentelemetry.instrumentation.celery import CeleryInstrumentor
    from opentelemetry.sdk.trace import SpanProcessor, TracerProvider

    class ToRecords(SpanProcessor):
        def on_end(self, span):
            record(span.name, json.loads(span.to_json()))

    provider = TracerProvider()
    provider.add_span_processor(ToRecords())
    trace.set_tracer_provider(provider)
    CeleryInstrumentor().instrument()

    @app.task(name="divide")
    def divide(x):
        return 1 / x
    """
    project = make_project(sqlite_url, source)
    worker = project.worker()
    ids = as_web_process(project, "print(divide.delay(1), divide.delay(0))").split()
    project.wait_for_records(4)

    sends, runs = of_kind(project, "apply_async/divide"), of_kind(project, "run/divide")
    assert [run["parent_id"] for run in runs] == [send["context"]["span_id"] for send in sends]
    assert [run["attributes"]["messaging.message.id"] for run in runs] == ids
    assert [run["attributes"]["celery.state"] for run in runs] == ["SUCCESS", "FAILURE"]
    assert runs[1]["status"]["status_code"] == "ERROR"
    assert runs[1]["events"][0]["attributes"]["exception.type"] == "ZeroDivisionError"
    assert "Signal handler" not in worker.log()

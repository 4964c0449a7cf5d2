def test_flask_tasks_run_in_the_application_context(make_project, sqlite_url, as_web_process):
    source = """
    import flask
    from celery import Celery, Task, shared_task
    from celery.result import AsyncResult

    web = flask.Flask("shop")
    web.config.update(GREETING="hello", CELERY=dict(app.conf.changes))

    class InContext(Task):
        def __call__(self, *args, **kwargs):
            with web.app_context():
                return self.run(*args, **kwargs)

    app = Celery(web.name, task_cls=InContext)
    app.config_from_object(web.config["CELERY"])
    app.set_default()

    @shared_task(bind=True)
    def greet(self, name):
        return f"{flask.current_app.config['GREETING']} {name} {self.request.id}"

    @web.post("/<name>")
    def start(name):
        return greet.delay(name).id

    @web.get("/<task_id>")
    def result(task_id):
        return AsyncResult(task_id).get(timeout=60)
    """
    project = make_project(sqlite_url, source)
    project.worker()
    script = """
        from concurrent.futures import ThreadPoolExecutor

        def request(method, path):
            with ThreadPoolExecutor(1) as server:
                return server.submit(web.test_client().open, path, method=method).result().text

        task_id = request("POST", "/you")
        print(request("GET", f"/{task_id}").replace(task_id, "ID"))
    """
    assert as_web_process(project, script) == "hello you ID"


def test_fastapi_sends_from_both_kinds_of_route(make_project, sqlite_url, as_web_process):
    source = """
    from celery.result import AsyncResult
    from fastapi import FastAPI

    web = FastAPI()

    @app.task
    def double(x):
        return 2 * x

    @web.post("/{x}")
    async def start(x: int):
        return double.delay(x).id

    @web.get("/{task_id}")
    def result(task_id: str):
        return AsyncResult(task_id, app=app).get(timeout=60)

    @web.put("/{x}")
    async def compute(x: int):
        return await (await double.adelay(x)).aget(timeout=60)
    """
    project = make_project(sqlite_url, source)
    project.worker()
    script = """
        from fastapi.testclient import TestClient

        client = TestClient(web)
        print(client.get("/" + client.post("/2").json()).json(), client.put("/4").json())
    """
    assert as_web_process(project, script) == "4 8"

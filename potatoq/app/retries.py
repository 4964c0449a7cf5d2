"""Sending a task again: `Task.retry` and `autoretry_for`."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

from potatoq.exceptions import Ignore, Reject, Retry

if TYPE_CHECKING:
    from potatoq.app.context import Context
    from potatoq.app.task import Task
    from potatoq.canvas import Signature


def signature_of(
    task: Task, request: Context, args: Any, kwargs: Any, queue: Any, extra: dict[str, Any]
) -> Signature:
    ignored = vars(request).get("ignore_result")
    options = request.as_execution_options() | {
        "ignore_result": task.ignore_result if ignored is None else ignored
    }
    route = request.delivery_info or {}
    if route.get("priority") is not None:
        options["priority"] = route["priority"]
    if queue:
        options["queue"] = queue
    elif route.get("exchange"):
        options.update(exchange=route["exchange"], routing_key=route.get("routing_key"))
    elif route.get("routing_key"):
        options["queue"] = route["routing_key"]
    return task.signature(*_arguments(task, request, args, kwargs), options | extra, type=task)


def _arguments(task: Task, request: Context, args: Any, kwargs: Any) -> tuple[Any, Any]:
    """The request's where none are given. A parameter that is now given the other way takes the new value."""
    if (args is None) == (kwargs is None):
        return (request.args, request.kwargs) if args is None else (args, kwargs)
    parameters = inspect.signature(task.run).parameters.values()
    names = [each.name if each.kind is each.POSITIONAL_OR_KEYWORD else None for each in parameters]
    if kwargs is None:
        taken = names[: len(args)]
        return args, {name: value for name, value in (request.kwargs or {}).items() if name not in taken}
    args, kwargs = list(request.args or ()), dict(kwargs)
    for index, name in enumerate(names[: len(args)]):
        args[index] = kwargs.pop(name, args[index])
    return args, kwargs


def send_retry(
    task: Task,
    args: Any,
    kwargs: Any,
    exc: BaseException | None,
    max_retries: int | None,
    options: dict[str, Any],
) -> Retry:
    """Send the next try, and return the exception that ends this one. Raises if no try is left."""
    request = task.request
    if request.called_directly:
        _give_up(exc or Retry("Task can be retried", None))
    if not options["eta"] and options["countdown"] is None:
        options["countdown"] = task.default_retry_delay
    retries = request.retries + 1
    signature = task.signature_from_request(request, args, kwargs, retries=retries, **options)
    limit = task.max_retries if max_retries is None else max_retries
    if limit is not None and retries > limit:
        text = f"Can't retry {task.name}[{request.id}] args:{signature.args} kwargs:{signature.kwargs}"
        _give_up(
            exc or task.MaxRetriesExceededError(text, task_args=signature.args, task_kwargs=signature.kwargs)
        )
    when = options["eta"] or options["countdown"]
    retry = Retry(exc=exc, when=when, is_eager=request.is_eager, sig=signature)
    if not request.is_eager:
        task.app.publisher.outbox.confirm_owner(request)
        task.app.publisher.outbox.before_retry(task, request, retry)
        try:
            with task.app.publisher.patiently():
                signature.apply_async()
        except Exception as error:
            raise Reject(error, requeue=False) from error
    return retry


def _give_up(exc: BaseException) -> NoReturn:
    handled = sys.exception()
    if handled is None or handled is exc:
        raise exc
    raise exc from handled


def add_autoretry(task: Task, **options: Any) -> None:
    """Wrap `run` so that the exceptions in `autoretry_for` lead to `retry`."""
    vars(task).update(options)
    retried = tuple(getattr(task, "autoretry_for", ()))
    if not retried or hasattr(task, "_orig_run"):
        return
    spared = (Ignore, Retry, *getattr(task, "dont_autoretry_for", ()))
    run = task.run

    def retry_or_raise(error: BaseException) -> NoReturn:
        if isinstance(error, spared):
            raise error
        raise task.retry(exc=error, **_retry_options(task))

    def run_and_retry(*args: Any, **kwargs: Any) -> Any:
        try:
            return run(*args, **kwargs)
        except retried as error:
            retry_or_raise(error)

    async def await_and_retry(*args: Any, **kwargs: Any) -> Any:
        try:
            return await run(*args, **kwargs)
        except retried as error:
            retry_or_raise(error)

    wrapper: Callable[..., Any] = await_and_retry if inspect.iscoroutinefunction(run) else run_and_retry
    vars(task).update(_orig_run=run, run=functools.wraps(run)(wrapper))


def _retry_options(task: Task) -> dict[str, Any]:
    from potatoq.utils.time import get_exponential_backoff_interval

    options = dict(getattr(task, "retry_kwargs", None) or {})
    retries = task.request.retries
    if task.first_retry_wait is not None:
        options["countdown"] = task.first_retry_wait * 2**retries
    elif backoff := getattr(task, "retry_backoff", False):
        options["countdown"] = get_exponential_backoff_interval(
            factor=int(max(1.0, float(backoff))),
            retries=retries,
            maximum=int(getattr(task, "retry_backoff_max", 600)),
            full_jitter=getattr(task, "retry_jitter", True),
        )
    if hasattr(task, "override_max_retries"):
        options["max_retries"] = vars(task).pop("override_max_retries", task.override_max_retries)
    return options

"""`multi`: several detached workers from one command line, as init scripts and systemd units use it."""

from __future__ import annotations

import re
import shlex
from signal import SIGKILL, SIGTERM, Signals

import click
from click.core import ParameterSource

from potatoq._version import __version__
from potatoq.cli.multi import nodes
from potatoq.cli.multi.cluster import Cluster
from potatoq.cli.multi.nodes import Node, Option

_OWN_FLAGS = ("--nosplash", "--quiet", "-q", "--verbose", "--no-color")
_STOPPING = ("stop", "stopwait", "stop_verify", "restart", "kill")
_VERBS = ("start", *_STOPPING, "show", "names", "get", "expand")


@click.command(context_settings={"ignore_unknown_options": True, "allow_interspersed_args": False})
@click.argument("words", nargs=-1, type=click.UNPROCESSED, metavar="VERB NAMES [WORKER OPTIONS]")
@click.pass_context
def multi(context: click.Context, words: tuple[str, ...]) -> None:
    """Start and stop workers in the background. NAMES are names, or one number for celery1, celery2...

    \b
    multi start NAMES             start each
    multi stop NAMES [-SIGNAL]    signal each; TERM unless told
    multi stopwait NAMES          signal each, and wait until it has gone
    multi restart NAMES           stop each, and start it again
    multi kill NAMES              send each KILL
    multi show NAMES              print the command lines
    multi names NAMES             print the full names
    multi get NAME NAMES          print one worker's arguments
    multi expand TEMPLATE NAMES   print a template for each

    Other options go to the workers: `-c 4` to all, and `-c:1-2,big 8` to the first two and "big". In them,
    %n is the worker's short name, %h its full name and %d its host. Workers are found by --pidfile, so pass
    the same one each time. --nosplash, --quiet, --verbose and --no-color change what is printed.
    """
    own = {word for word in words if word in _OWN_FLAGS}
    verb, *rest = [word for word in words if word not in own] or ["help"]
    if verb == "help":
        click.echo(context.get_help())
        return
    if verb not in _VERBS:
        raise click.UsageError(f"Invalid command: {verb}. The commands are {', '.join(_VERBS)}.")
    subject = rest.pop(0) if verb in ("get", "expand") and rest else ""
    signum = _take_signal(rest) if verb in _STOPPING else SIGTERM
    workers = _workers(context.find_root(), rest)
    if verb in ("start", *_STOPPING):
        context.exit(0 if _act(verb, _cluster(workers, own), signum) else 1)
    _describe(verb, subject, workers)


def _workers(root: click.Context, words: list[str]) -> list[Node]:
    assert isinstance(root.command, click.Group)
    worker = root.command.get_command(root, "worker")
    assert worker is not None
    names, options, tail = nodes.parse(words, [*root.command.params, *worker.params])
    if not names:
        raise click.UsageError("Name the workers, or say how many.")
    global_flags = {flag for param in root.command.params for flag in param.opts}
    return nodes.build(names, [*_given_globally(root), *options], tail, global_flags)


def _given_globally(root: click.Context) -> list[Option]:
    given = []
    for param in root.command.params:
        name = param.name or ""
        # The working folder is changed already, and the workers inherit it.
        if root.get_parameter_source(name) is ParameterSource.COMMANDLINE and name != "workdir":
            value = None if getattr(param, "is_flag", False) else str(root.params[name])
            given.append(Option(param.opts[0], value))
    return given


def _take_signal(words: list[str]) -> Signals:
    known = {
        word: each for each in Signals for word in (f"-{each.name}", f"-{each.name[3:]}", f"-{each.value}")
    }
    for word in words:
        if word in known:
            words.remove(word)
            return known[word]
        if re.fullmatch(r"-(\d+|[B-NPR-Z][A-Z0-9]{2,})", word):  # -A, -O and -Q may have their value attached
            raise click.UsageError(f"There is no signal {word[1:]}.")
    return SIGTERM


def _cluster(workers: list[Node], own: set[str]) -> Cluster:
    def say(line: str) -> None:
        if not own & {"-q", "--quiet"}:
            click.echo(line, color=False if "--no-color" in own else None)

    if "--nosplash" not in own:
        say(f"potatoq multi v{__version__}")
    return Cluster(workers, say, verbose="--verbose" in own)


def _act(verb: str, cluster: Cluster, signum: Signals) -> bool:
    if verb == "start":
        return cluster.start()
    if verb == "restart":
        return cluster.restart(signum)
    stopping = cluster.signal(SIGKILL if verb == "kill" else signum)
    if verb in ("stopwait", "stop_verify"):
        list(cluster.as_stopped(stopping))
    return True


def _describe(verb: str, subject: str, workers: list[Node]) -> None:
    if verb == "get" and not (workers := [each for each in workers if each.name == subject]):
        raise click.ClickException(f"None of the workers is called {subject!r}.")
    for each in workers:
        if verb in ("show", "get"):
            click.echo(shlex.join(each.argv if verb == "show" else each.argv[1:]))
        else:
            click.echo(each.name if verb == "names" else each.expand(subject))

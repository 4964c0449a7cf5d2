"""What flow control stores, in format 1. Fields are stored by place, so a new one goes last, with a default.

    root                           Root
    timers                         Timers
    l:<keys>                       Line      the calls that have the same keys, in order
    g:<rule>|<key>                 Gate      the places of one `Limit` or `Rate` for one key
    h:<queue>|<rules>|<key>        Waitlist  the lines that wait for these gates
    h:<queue>                      Waitlist  the ready list: what waits only for a worker
    t:<waitlist>|<rank>|<tenant>   Turn      a tenant's last place in a waitlist
    readers                        Readers
    o:<queue>                      Timers    the lines that wait for its watermark, by their calls' numbers
    u:<key>                        Mark      the call that has a `Unique` key
    r:<task id>                    Mark      the line in which an ordered call waits to retry
    s:<sender>, e:<message>        Mark      what has arrived already
    w:<holder>, w:<holder>:<page>  Holdings, Page
    n:<number>, p:<number>         Node      of a list that is too long for its own row; `p` for a leaf
    m:<random>                     a message

An empty record is not stored.
"""

from __future__ import annotations

import math
from typing import Generic, TypeVar

from msgspec import Struct, field

T = TypeVar("T")

FORMAT = 1
TIMERS, READERS = "timers", "readers"


class Record(Struct, array_like=True, omit_defaults=True, gc=False):
    def __bool__(self) -> bool:
        return True


class Node(Record, Generic[T]):
    """Of a sorted list. A leaf has its items. Any other has, for each child but the first, its least item."""

    items: list[T] = []
    children: list[str] = []
    taken: int = 0  # in a top node that has children: how many items of the first leaf are gone

    def __bool__(self) -> bool:
        return bool(self.items or self.children)


class Size(Struct, array_like=True, frozen=True, gc=False):
    places: int
    period: float = 0.0  # for a `Rate`, how long after a start its place is free


class Group(Struct, array_like=True, frozen=True, gc=False):
    """A call's gates that have the same key. They are waited for together."""

    key: str
    rules: tuple[str, ...]
    sizes: tuple[Size, ...]  # as its sender knew them

    def waitlist(self, queue: str) -> str:
        return f"h:{queue}|{'|'.join(self.rules)}|{self.key}"


class Terms(Struct, array_like=True, omit_defaults=True, frozen=True, gc=False):
    """All that decides when a call may start."""

    queue: str
    task: str
    rank: int = 0  # from its priority; the lowest goes first
    groups: tuple[Group, ...] = ()
    tenant: str = ""
    weight: float = 1.0
    order: tuple[str, str] | None = None  # the rule and key of `Ordered`
    batch_size: int = 0
    batch_wait: float = 0.0
    batch_key: str = ""
    digest: str = ""  # of the rules that they come from


class Merge(Struct, array_like=True, frozen=True, gc=False):
    """How a call is merged with others: by `Debounce` if it has `seconds`, or else by `Unique`."""

    key: str
    until_started: bool = False
    seconds: float = 0.0
    max_wait: float = math.inf
    is_quiet: bool = False  # nobody waits for its outcome
    after: str = ""  # the id of an equal call that is known to have ended
    # Under `Debounce`, which changes the call's own `at` and `due`. A retry has neither.
    sent_at: float = 0.0
    eta: float = 0.0


class Call(Struct, array_like=True, omit_defaults=True, order=True, gc=False):
    """A message that waits or is held. `at` and `number`, set as it arrives, are its place in line."""

    at: float
    number: int
    id: str
    message: str  # the key of its row
    size: int
    line: str
    terms: Terms
    due: float = 0.0
    expires: float = math.inf
    merge: Merge | None = None
    stamps: tuple[str, ...] = ()  # the keys by which it can be revoked, besides its id
    leader: str = ""  # the id of the call whose outcome it is to get
    members: tuple[str, ...] = ()  # the ids of its calls, if it is a batch that has run before
    was_queued: bool = False  # it came through its queue, and an earlier one may be on its way
    original: Call | None = None  # a follower as it came, in case it must run after all
    put_off_until: float = 0.0  # by a worker that does not know its task

    @property
    def needs_order(self) -> bool:
        return bool(self.terms.order or (self.merge and self.merge.seconds))


class Submission(Struct, array_like=True, gc=False):
    """A piece of mail."""

    calls: list[Call] = []
    sender: str = ""
    serial: int = 0
    are_sequels: bool = False  # each is the next try of a call that is still held
    revoked: list[str] = []
    at: float = 0.0  # from a clock that takes the place of the store's


class Ticket(Struct, array_like=True, order=True, gc=False):
    """Stands for a line or a waitlist, as long as that has its `number`."""

    rank: int
    turn: float
    number: int
    row: str
    tenant: str
    weight: float


class Timer(Struct, array_like=True, order=True, gc=False):
    at: float
    number: int
    row: str


class Timers(Record):
    list: Node[Timer] = field(default_factory=Node)

    def __bool__(self) -> bool:
        return bool(self.list)


class Line(Record):
    """Calls that start in order. Those that follow another's outcome wait in a line named for it."""

    calls: Node[Call] = field(default_factory=Node)
    count: int = 0
    ticket: int = 0
    wakes_at: float = 0.0  # if its ticket is a timer's
    waits_for: tuple[str, str, str, str] | None = None  # to show: the queue, the task, the rule and its key
    running: Call | None = None  # under `Ordered`
    # Of the call that these follow:
    tries: int = 0  # those that have not ended
    unique: str = ""  # the row of its key
    leader: str = ""  # its id, once it has ended
    granted: int = 0  # the last number that had been given when it was
    returned_at: float = math.inf
    quiet: Call | None = None  # the last equal call whose outcome nobody waits for

    def __bool__(self) -> bool:
        return bool(self.count or self.running or self.tries)


class Gate(Record):
    held: int = 0  # under a `Rate`, by calls that are not yet known to have started
    starts: list[tuple[float, int]] = []  # until when, and how many
    started: int = 0  # their sum
    waitlists: list[str] = []
    wakes_at: float = 0.0
    period: float = 0.0  # by which its starts' ends were worked out
    claim: tuple[str, int] | None = None  # a waitlist that the next place is kept for, and its rank

    def __bool__(self) -> bool:
        return bool(self.held or self.starts or self.waitlists)


class Waitlist(Record):
    """Its lines go by rank, and then by turn. Each tenant's turns are spaced by its weight, from `now`."""

    tickets: Node[Ticket] = field(default_factory=Node)
    queue: str = ""
    group: Group | None = None
    now: dict[int, float] = {}  # by rank, the last turn that was served
    last: dict[int, float] = {}  # and the last that was given to a line with no tenant
    ticket: int = 0  # its own, in the ready list, while its gates are open
    rank: int = 0  # of that ticket
    opened: int = 0  # a bit for each gate that has been open since one of its lines last went
    claims_until: float = 0.0

    def __bool__(self) -> bool:
        return bool(self.tickets.items or self.tickets.children)


class Turn(Record):
    last: float = 0.0

    def __bool__(self) -> bool:
        return bool(self.last)


class Mark(Record):
    """A small fact, which may be forgotten after `until`."""

    until: float = 0.0
    serial: int = 0
    id: str = ""
    moved: dict[str, int] = {}  # in by a holder, and perhaps still in the broker: each one's name and seq

    def __bool__(self) -> bool:
        return bool(self.until)


OUTDATED = "outdated"  # as a grant's `discard`: its call is only to be given other terms


class Grant(Struct, array_like=True, omit_defaults=True, gc=False):
    """One delivery: a call, or a batch."""

    calls: list[Call]
    discard: str = ""  # why it is not to run. It then has no places.
    has_started: bool = False  # known, and so counted by its rates


class Page(Record):
    grants: dict[int, Grant] = {}  # by seq

    def __bool__(self) -> bool:
        return bool(self.grants)


class Holdings(Record):
    pages: list[int] = []
    worker: str = ""
    info: bytes = b""
    last_seq: int = 0

    def __bool__(self) -> bool:
        return bool(self.pages)


class Watermark(Struct, array_like=True, gc=False):
    """Of the ordered calls that came through a queue, those up to `number` have no earlier one outside."""

    number: int
    rank: int  # the last to be served among those above it
    target: int = 0  # once it gets here, none is above it
    unread: int | None = None  # how many more messages at most are to be taken to read the queue through


class Report(Struct, array_like=True, gc=False):
    number: int
    asked_at: float = 0.0  # for a newer one
    queues: int = 0  # as bits, all that its reader has read


class Readers(Record):
    """The holders that move ordered calls in from queues."""

    reports: dict[str, Report] = {}
    tasks: list[str] = []  # those whose order matters
    returned_at: dict[int, float] = {}  # by queues as bits, when such a call may last have gone back there
    read_through: dict[str, int] = {}  # the queues that were read through since, and by which number

    def __bool__(self) -> bool:
        return bool(self.reports or self.returned_at)


class Root(Record):
    format: int = FORMAT
    version: bytes = b""  # new with each commit
    number: int = 0  # the last that was given to a call, a ticket or a node
    arrived_at: float = 0.0
    wakes_at: float = math.inf
    ready: list[str] = []  # the queues whose ready lists have tickets
    waiting: dict[str, int] = {}  # by queue
    delayed: dict[str, int] = {}  # of those
    holders: dict[str, float] = {}  # the end of each one's lease
    declared: dict[str, Size] = {}  # by rule, as the newest worker has them
    changed: dict[str, Size] = {}  # by hand
    watermarks: dict[str, Watermark] = {}  # by queue, while calls are above it
    asked: int = 0  # the number that readers are to report for
    absent: dict[str, float] = {}  # the readers that others stand in for, and until when
    sizes_since: dict[str, tuple[float, float]] = {}  # by rule, since and until when its size is declared
    policies: dict[str, tuple[str, float]] = {}  # by digest, its task and the end of its lease
    retired: list[str] = []  # digests
    to_review: dict[str, int] = {}  # prefixes of the rows that a change may have freed, and its number

"""Schedule objects, and the classes that custom schedulers extend."""

import copy
import logging
import pickle
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from celery import Celery, beat, schedules
from celery.schedules import crontab, crontab_parser, maybe_schedule, schedule, solar
from observing import error_of, see, see_each

app = Celery("proj", broker="memory://", backend="cache+memory://")
oslo = Celery("oslo", set_as_current=False, timezone="Europe/Oslo")
NOW = datetime(2024, 2, 28, 14, 30, 15, tzinfo=ZoneInfo("UTC"))


def now():
    return NOW


def ago(**span):
    return NOW - timedelta(**span)


def fields(given):
    made = crontab(**given)
    return made, made.minute, made.hour, made.day_of_week, made.day_of_month, made.month_of_year


see_each(
    fields,
    {"minute": "*/15", "hour": "22-2"},
    {"minute": [1, 2], "hour": {3}, "day_of_week": "mon-fri/2"},
    {"minute": range(0, 9, 4), "hour": "*/5,7", "day_of_month": "*/10", "month_of_year": "jan-mar,dec"},
    {"day_of_week": "sat-mon", "month_of_year": "*/3", "minute": 0, "hour": 0},
    {"day_of_week": "Sunday,thurs", "minute": "5-5", "hour": "1-9/20"},
    *(
        {"minute": each}
        for each in (60, "60", "-1", "", "1,,2", "*/", "*/0", "x", 1.5, None, "1-", "5/10", "*x")
    ),
    *({"day_of_week": 7}, {"day_of_month": 0}, {"month_of_year": "13"}, {"hour": [24]}, {"second": 1}),
)


def waits(given):
    made = crontab(**given, nowfun=now, app=app)
    lasts = (
        NOW,
        ago(minutes=1),
        ago(hours=3),
        ago(days=40),
        ago(hours=-30),
        ago(hours=1).replace(tzinfo=None),
    )
    return [(made.remaining_estimate(last), tuple(made.is_due(last))) for last in lasts]


def jump(given):
    last, ahead, present = crontab(**given, nowfun=now, app=app).remaining_delta(ago(minutes=1))
    return last, last + ahead, present


CRONTABS = (
    {},
    {"minute": 30},
    {"minute": "0,45", "hour": "9-17"},
    {"minute": 0, "hour": 18},
    {"minute": 0, "hour": 0},
    {"minute": 5, "hour": 4, "day_of_week": "mon"},
    {"minute": 0, "hour": 0, "day_of_month": 29, "month_of_year": 2},
    {"minute": 0, "hour": 7, "day_of_month": "1-7", "day_of_week": "fri"},
    {"minute": 0, "hour": 7, "day_of_month": 31},
)
see_each(waits, *CRONTABS)
see_each(jump, *CRONTABS)
see(
    lambda: crontab(0, 16, nowfun=now, app=oslo).is_due(ago(minutes=5)),
    lambda: [crontab(app=oslo).tz, crontab(app=oslo).utc_enabled, crontab(app=oslo).now().tzinfo],
    lambda: [crontab(1) == crontab("1"), crontab(1) != crontab(2), crontab() == schedule(60), crontab() == 1],
    lambda: [error_of(hash, each) for each in (crontab(), schedule(1))],
    lambda: [pickle.loads(pickle.dumps(each)) for each in (crontab(1, [2]), schedule(3, True))],
    lambda: [copy.deepcopy(crontab(1, nowfun=now)).now(), copy.copy(schedule(1, nowfun=now)).now()],
    lambda: [crontab.from_string("*/5 1 2 3 mon"), error_of(crontab.from_string, "* * *")],
    lambda: [
        crontab_parser(60).parse("*/20"),
        crontab_parser(12, 1).parse("11-2"),
        crontab_parser(7).parse("sun"),
    ],
    lambda: [crontab()._orig_minute, crontab(hour=(1, 2))._orig_hour, crontab(hour=(1, 2))],
    lambda: crontab(minute=(each for each in (1, 2))).minute,
    lambda: [
        schedule(90),
        schedule(timedelta(days=2)).human_seconds,
        schedule(-1).seconds,
        schedule(0.5).run_every,
    ],
    lambda: [schedule(60, nowfun=now).is_due(ago(seconds=n)) for n in (0, 20, 60, 500)],
    lambda: [schedule(3600, True, now).is_due(ago(minutes=n)) for n in (0, 20, 40)],
    lambda: [schedule(60) == timedelta(minutes=1), schedule(60) == 60, schedule(60) != schedule(60, True)],
    lambda: [maybe_schedule(each) for each in (3, 1.5, timedelta(1), crontab(), None)],
    lambda: [maybe_schedule(3, True, oslo).relative, maybe_schedule(crontab(), app=oslo).app.main],
    lambda: [schedule(1).maybe_make_aware(datetime(2024, 1, 1)), schedule(1, app=oslo).to_local(NOW)],
    lambda: schedule(1, app=oslo).maybe_make_aware(datetime(2024, 1, 1), naive_as_utc=False),
    lambda: [error_of(schedules.BaseSchedule().is_due, NOW), schedules.schedstate(True, 1)._asdict()],
    lambda: [solar("sunrise", 60, 10), solar("sunrise", 60, 10) == solar("sunrise", 60, 10)],
    lambda: pickle.loads(pickle.dumps(solar("dusk_civil", -33.5, 151))),
    lambda: [
        error_of(solar, *each).__mro__[-4] for each in (("x", 0, 0), ("sunset", 91, 0), ("sunset", 0, 181))
    ],
    lambda: [
        round(solar(event, 60, 10, nowfun=now).remaining_estimate(NOW).total_seconds() / 120)
        for event in ("sunrise", "sunset", "solar_noon", "dawn_civil", "dusk_nautical", "dusk_astronomical")
    ],
    lambda: solar("sunrise", 60, 10, nowfun=now).is_due(ago(days=2)).is_due,
    lambda: [(each.event, each.lat, each.lon) for each in [solar("dawn_civil", 6, 1)]],
    lambda: sorted(solar._all_events),
)


def late_by(seconds):
    strict = Celery(set_as_current=False, beat_cron_starting_deadline=seconds)
    return crontab(0, 14, nowfun=now, app=strict).is_due(ago(days=3))


see_each(late_by, 0, 60, 1815, 3600)


@app.task(name="record")
def record(*args, **kwargs):
    CALLS.append((args, kwargs))


CALLS = []
app.conf.task_always_eager = True


def entry(**changes):
    given = {"name": "e", "task": "record", "schedule": schedule(60, nowfun=now), "args": (1,), "app": app}
    return beat.ScheduleEntry(**given | changes)


def scheduler(**entries):
    app.conf.beat_schedule = entries
    return beat.Scheduler(app)


see(
    lambda: [
        entry(),
        entry(kwargs={"a": "b"}),
        entry().last_run_at,
        entry().total_run_count,
        entry().is_due(),
    ],
    lambda: [sorted(dict(entry())), next(entry()).total_run_count, entry().next(ago(days=1)).last_run_at],
    lambda: [
        entry() == entry(name="other"),
        entry() != entry(args=()),
        entry().editable_fields_equal(entry()),
    ],
    lambda: [
        pickle.loads(pickle.dumps(entry(options={"a": 1}))).options,
        entry(schedule=5, relative=True).schedule,
    ],
    lambda: [beat.BeatLazyFunc(max, 1, 2)(), beat.BeatLazyFunc(dict, a=1).delay()],
    lambda: [scheduler().max_interval, scheduler().tick(), scheduler().info, scheduler().schedule],
    lambda: [
        scheduler().adjust(1),
        scheduler().adjust(0),
        scheduler().adjust(None),
        scheduler().should_sync(),
    ],
    lambda: [beat.Scheduler(app, max_interval=3).max_interval, beat.Scheduler(app, lazy=True).data],
    lambda: scheduler(a={"task": "record", "schedule": 5, "options": {"expires": 3}}).schedule["a"].options,
    lambda: scheduler().add(name="n", task="record", schedule=crontab()),
    lambda: round(scheduler(a={"task": "record", "schedule": 5}).tick()),
    lambda: round(scheduler(a={"task": "record", "schedule": 5000}).tick()),
    lambda: scheduler().apply_async(entry(args=[beat.BeatLazyFunc(int, "4")]), advance=False).successful(),
    lambda: error_of(scheduler().apply_async, entry(args=[beat.BeatLazyFunc(int, "x")])),
    lambda: [
        scheduler().schedules_equal(*each) for each in ((None, None), ({}, None), ({"a": entry()},) * 2)
    ],
    lambda: beat.Scheduler(Celery(set_as_current=False)).schedule,
    lambda: beat.PersistentScheduler(Celery(set_as_current=False), schedule_filename="kept").schedule,
    lambda: [beat.Service(app, 3).max_interval, beat.Service(app).schedule_filename],
    lambda: type(beat.Service(app, scheduler_cls=beat.Scheduler).scheduler),
)


@see
def a_due_entry_is_sent_once():
    CALLS.clear()
    due = scheduler(a={"task": "record", "schedule": 60, "args": [1], "kwargs": {"b": 2}})
    due.schedule["a"].last_run_at = datetime.now(UTC) - timedelta(minutes=5)
    return due.tick(), round(due.tick()), CALLS, due.schedule["a"].total_run_count


@see
def merging_keeps_the_past():
    merged = scheduler(a={"task": "record", "schedule": 60}, b={"task": "record", "schedule": 60})
    merged.reserve(merged.schedule["a"])
    merged.merge_inplace({"a": {"task": "other", "schedule": 5}, "c": {"task": "record", "schedule": 1}})
    return {name: (each, each.total_run_count) for name, each in merged.schedule.items()}


@see
def syncs_by_count():
    class Counting(beat.Scheduler):
        syncs = 0

        def sync(self):
            self.syncs += 1

    counting = Counting(app, sync_every_tasks=2)
    for _ in range(5):
        counting.apply_async(entry())
    counting.close()
    return counting.syncs


@see
def a_failed_send_is_only_logged():
    logging.disable()
    return scheduler().apply_entry(entry(args=[beat.BeatLazyFunc(int, "x")]))

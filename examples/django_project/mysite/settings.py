from pathlib import Path

from potatoq.schedules import crontab

BASE_DIR = Path(__file__).resolve().parent.parent

SECRET_KEY = "for this example only"
DEBUG = True
ROOT_URLCONF = "mysite.urls"
TIME_ZONE = "Europe/Oslo"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": BASE_DIR / "db.sqlite3"}}

INSTALLED_APPS = ["potatoq.contrib.django", "shop"]

CELERY_BEAT_SCHEDULE = {
    "report": {"task": "shop.tasks.report", "schedule": 10},
    "clear out": {"task": "shop.tasks.clear_out", "schedule": crontab(hour=4, minute=15)},
}

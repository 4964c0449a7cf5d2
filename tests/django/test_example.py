import shutil
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples/django_project"


def test_an_order_placed_through_the_view_is_confirmed_and_reported(make_site):
    site = make_site()
    shutil.copytree(EXAMPLE, site.folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.sqlite3*"))
    site.manage("migrate")
    site.shell("""
        from django.test import Client
        assert Client(SERVER_NAME="localhost").post("/orders/", {"item": "potato"}).status_code == 200
    """)
    site.worker().wait_for_log("1 orders are confirmed.")
    assert "time zone Europe/Oslo" in site.run("schedule").stdout

"""The table of figures that ends a page of the docs."""

import os
import platform

OPENING = "Measured on "


def measured_on():
    machine = f"{os.cpu_count()} {platform.machine()} cores, Python {platform.python_version()}"
    return f"{OPENING}{machine}, with a load average of {os.getloadavg()[0]:.1f} at the start."


def replace_table(page, lines):
    method = page.read_text().partition(f"\n{OPENING}")[0]
    page.write_text("\n".join([method, *lines, ""]))

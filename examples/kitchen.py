"""Tasks and periodic runs with no server. Start as many workers as you like: each run happens once."""

import random

from potatoq import Potatoq, chord

app = Potatoq("kitchen")


@app.task(autoretry_for=(ConnectionError,), retry_backoff=True)
def peel(grams: int) -> int:
    return round(grams * 0.85)


@app.task
def mash(portions: list[int]) -> str:
    return f"{sum(portions)} g of mash from {len(portions)} potatoes"


@app.periodic("stir", every=2)
def stir() -> str:
    return "stirred"


@app.periodic("serve", cron="* * * * *")
def serve() -> None:
    chord(peel.s(random.randint(100, 300)) for _ in range(4))(mash.s())


@app.periodic("order-potatoes", cron="0 6 * * mon", timezone="Europe/Dublin")
def order_potatoes() -> str:
    return "ordered"

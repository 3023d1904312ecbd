"""A stand-in for a payment API, with idempotency keys and a rate limit.

It declines a card whose token begins with "bad". Run it: uvicorn payment_api:api --port 8001
"""

import time
from collections.abc import Callable
from typing import Annotated

from fastapi import Body, FastAPI, Header, HTTPException


class PaymentApi(FastAPI):
    def __init__(self, per_second: int = 5, clock: Callable[[], float] = time.time) -> None:
        super().__init__()
        self.per_second = per_second
        self.clock = clock
        self.charges: dict[str, int] = {}
        """Cents, by idempotency key."""
        self.turned_away = 0
        self._recent: list[float] = []
        self.post("/charges")(self.charge)

    async def charge(
        self,
        card: Annotated[str, Body()],
        cents: Annotated[int, Body()],
        idempotency_key: Annotated[str, Header()],
    ) -> dict[str, str]:
        now = self.clock()
        self._recent = [at for at in self._recent if at > now - 1]
        if len(self._recent) >= self.per_second:
            self.turned_away += 1
            raise HTTPException(429, headers={"Retry-After": "1"})
        self._recent.append(now)
        if idempotency_key not in self.charges and card.startswith("bad"):
            raise HTTPException(402)
        self.charges.setdefault(idempotency_key, cents)
        return {"id": f"charge-{idempotency_key}"}


api = PaymentApi()

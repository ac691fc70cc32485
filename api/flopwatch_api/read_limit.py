"""Limits how many GET requests run at once, so that uploads and heartbeats are not held up."""

import anyio
from starlette.types import ASGIApp, Message, Receive, Scope, Send

# Python runs one thread at a time, so more readers at once finish no sooner. They only make a writer wait
# behind all of them after each statement, while it holds the database's write lock.
_READERS_AT_ONCE = 4


class ReadLimit:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._slots = anyio.Semaphore(_READERS_AT_ONCE)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["method"] != "GET" or scope["path"].endswith("/health"):
            return await self._app(scope, receive, send)
        # The slot is freed when the answer is made, however slowly the client then takes it.
        answer: list[Message] = []

        async def keep(message: Message) -> None:
            answer.append(message)

        async with self._slots:
            await self._app(scope, receive, keep)
        for message in answer:
            await send(message)
        return None

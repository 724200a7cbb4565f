"""Lets in calls that bear a token, and ends them when it is revoked."""

import asyncio
import logging
import threading
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any

import grpc

from porecall import wire
from porecall.errors import PorecallError
from porecall_server import metrics
from porecall_server.state import Token, digest

log = logging.getLogger(__name__)

#: An orchestrator has no token, and learns only whether the server is up.
_OPEN_METHOD = "/grpc.health.v1.Health/Check"
_WATCH_S = 0.5

Context = grpc.aio.ServicerContext[Any, Any]


class Tokens:
    """The tokens that count now. While `read` fails, those it last gave still do."""

    def __init__(self, read: Callable[[], Mapping[str, Token]]) -> None:
        self._read = read
        self._names: dict[str, str] = {}
        #: One reading at a time, or a slow, older one could bring a revoked token back.
        self._lock = threading.Lock()
        self.stale = False
        self.refresh()

    @classmethod
    def only(cls, token: str) -> "Tokens":
        return cls(lambda: {"private": Token(digest(token), "")})

    def name(self, authorization: str) -> str | None:
        """Hashes are compared, so the time taken says nothing of any token."""
        scheme, _, token = authorization.partition(" ")
        return self._names.get(digest(token)) if scheme.lower() == "bearer" else None

    def refresh(self) -> None:
        with self._lock:
            try:
                self._names = {token.sha256: name for name, token in self._read().items()}
                self.stale = False
            except (PorecallError, OSError) as error:
                if not self.stale:
                    log.warning("keeping the tokens last read: %s", error)
                self.stale = True


class TokenCheck(grpc.aio.ServerInterceptor):
    def __init__(self, tokens: Tokens) -> None:
        self._tokens = tokens
        #: Wrong tokens must not take up the threads that list models.
        self._refreshing = asyncio.Lock()
        #: The work of each open stream, and what it bore.
        self._streams: dict[asyncio.Future[None], str] = {}
        self._watcher = asyncio.create_task(self._watch())

    async def intercept_service(
        self, continuation: Callable[[Any], Awaitable[Any]], details: Any
    ) -> Any:
        if details.method == _OPEN_METHOD:
            return await continuation(details)
        borne = dict(details.invocation_metadata).get("authorization", "")
        if borne and not self._tokens.name(borne):
            await self._refresh()  # It may have been added a moment ago.
        if not (name := self._tokens.name(borne)):
            return grpc.stream_stream_rpc_method_handler(self._refuse)
        handler = await continuation(details)
        if handler and handler.stream_stream and details.method.startswith(f"/{wire.SERVICE}/"):
            watched = partial(self._run, handler.stream_stream, name, borne)
            return grpc.stream_stream_rpc_method_handler(watched)
        return handler

    async def _run(
        self, stream: Any, name: str, borne: str, requests: Any, context: Context
    ) -> None:
        metrics.CLIENT.set(name)
        work = asyncio.ensure_future(stream(requests, context))
        self._streams[work] = borne
        try:
            await work
        except asyncio.CancelledError:
            if work in self._streams:  # Not by `_watch`.
                raise
            await self._refuse(requests, context)
        finally:
            self._streams.pop(work, None)

    async def _refuse(self, _requests: Any, context: Context) -> None:
        metrics.ERRORS.labels("token").inc()
        if self._tokens.stale:  # Clients try this again, but take the other as final.
            await context.abort(grpc.StatusCode.UNAVAILABLE, "the server cannot read its tokens")
        refusal = "the token is missing, wrong or revoked"
        await context.abort(grpc.StatusCode.UNAUTHENTICATED, refusal)

    async def _refresh(self) -> None:
        async with self._refreshing:
            await asyncio.to_thread(self._tokens.refresh)

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(_WATCH_S)
            await self._refresh()
            for work, borne in list(self._streams.items()):
                if not self._tokens.name(borne):
                    del self._streams[work]
                    work.cancel()

"""Refuses calls that do not bear the server's token."""

import hmac
from collections.abc import Awaitable, Callable
from typing import Any

import grpc

from porecall_server import metrics


class TokenCheck(grpc.aio.ServerInterceptor):
    def __init__(self, token: str) -> None:
        self._expected = f"Bearer {token}".encode()

    async def intercept_service(
        self, continuation: Callable[[Any], Awaitable[Any]], details: Any
    ) -> Any:
        borne = dict(details.invocation_metadata).get("authorization", "")
        if hmac.compare_digest(borne.encode(), self._expected):
            return await continuation(details)
        metrics.ERRORS.labels("token").inc()
        return grpc.stream_stream_rpc_method_handler(_refuse)


async def _refuse(_requests: Any, context: grpc.aio.ServicerContext[Any, Any]) -> None:
    await context.abort(grpc.StatusCode.UNAUTHENTICATED, "the token is missing or wrong")

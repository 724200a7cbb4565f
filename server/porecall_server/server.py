"""Runs the service on a listening address, until a signal drains it."""

import asyncio
import logging
import signal
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from porecall import wire
from porecall.errors import PorecallError
from porecall_server import metrics
from porecall_server.auth import TokenCheck, Tokens
from porecall_server.engine import Engine
from porecall_server.service import Limits, Service

if TYPE_CHECKING:
    from porecall_server.certificates import Identity

log = logging.getLogger(__name__)

#: Below the 30 s that Kubernetes allows by default.
DRAIN_S = 25
_KEPT_BYTES = 60 << 20

_OPTIONS = (
    *wire.CHANNEL_OPTIONS,
    # Otherwise a second server on the same port silently takes half of the clients.
    ("grpc.so_reuseport", 0),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.min_ping_interval_without_data_ms", wire.KEEPALIVE_S * 1000 // 2),
)


@dataclass(frozen=True)
class Settings:
    listen: str
    default_models: Sequence[str] = ()
    max_streams: int = 256
    queue_samples: int | None = None
    #: With these, every call but a health check must bear one.
    tokens: Tokens | None = None
    tls: "Identity | None" = None


def _keep_freed_memory() -> None:
    """glibc returns memory to the kernel after each batch, and faults it in for the next. Once it
    has freed a block this large, it keeps twice as much (see mallopt(3))."""
    bytes(_KEPT_BYTES // 2)


async def serve(engine: Engine, settings: Settings, on_ready: Callable[[str], None]) -> None:
    """`on_ready` gets the address, with the port that was really taken."""
    _keep_freed_memory()
    window = engine.window_samples
    limits = Limits(settings.max_streams, settings.queue_samples or 4 * window, window)
    service = Service(engine, limits, settings.default_models)
    guards = [TokenCheck(settings.tokens)] if settings.tokens else []
    server = grpc.aio.server(handlers=[service.handler()], interceptors=guards, options=_OPTIONS)
    checker = health.aio.HealthServicer()
    health_pb2_grpc.add_HealthServicer_to_server(checker, server)
    await checker.set(wire.SERVICE, health_pb2.HealthCheckResponse.SERVING)
    services = wire.SERVICE, health.SERVICE_NAME, reflection.SERVICE_NAME
    reflection.enable_server_reflection(services, server)
    try:
        if settings.tls:
            credentials = grpc.ssl_server_credentials([(settings.tls.key, settings.tls.chain)])
            port = server.add_secure_port(settings.listen, credentials)
        else:
            port = server.add_insecure_port(settings.listen)
    except RuntimeError:
        raise PorecallError(
            f"cannot listen on {settings.listen}: it is in use, or is not this machine's address"
        ) from None

    stopping, loop = asyncio.Event(), asyncio.get_running_loop()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(stopping.set))
    await server.start()
    metrics.SERVING.set()
    host, _, wanted = settings.listen.rpartition(":")
    on_ready(f"{host}:{port}" if wanted == "0" else settings.listen)
    await stopping.wait()

    log.info("stopping: answering the work already accepted")
    metrics.SERVING.clear()
    await checker.enter_graceful_shutdown()
    await service.drain(DRAIN_S)
    await server.stop(grace=1)
    log.info("stopped")

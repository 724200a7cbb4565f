"""The gRPC service: it lists models, and carries any RPC's items between a stream and the queue."""

import asyncio
import secrets
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

import grpc
import msgspec
from google.protobuf.message import DecodeError

from porecall import __version__, wire
from porecall.card import MAX_SEGMENT_SAMPLES
from porecall.errors import ModelError
from porecall.modifications.wire import ModificationsRpc
from porecall.revising.wire import ReviseRpc
from porecall.v1 import basecaller_pb2 as pb
from porecall.wire import Cause, Fault, Route, Rpc
from porecall_server import metrics
from porecall_server.dispatcher import Account, Dispatcher
from porecall_server.engine import Engine, Model
from porecall_server.store import StoredModel

Context = grpc.aio.ServicerContext[Any, Any]

_RPCS: tuple[Rpc[Any, Any], ...] = (wire.BasecallRpc(), ReviseRpc(), ModificationsRpc())
#: An answer takes at most 3 bytes a sample, and a fault's message about as much.
_RESPONSE_SAMPLES = 1_000_000


@dataclass(frozen=True)
class Limits:
    streams: int
    #: Shared equally by the open streams. Each may pass its share by one request.
    queue_samples: int
    #: What one client needs in flight to keep all workers busy.
    window_samples: int


class Service:
    def __init__(self, engine: Engine, limits: Limits, default_models: Sequence[str]) -> None:
        self._engine = engine
        self._dispatcher = Dispatcher(engine.workers, limits.window_samples)
        self._limits = limits
        self._default_models = default_models
        self._readers: dict[Account, asyncio.Task[None]] = {}
        #: Streams that wait for a model must not take up the threads that list models and tokens.
        self._loaders = ThreadPoolExecutor(thread_name_prefix="loader")
        self._draining = False
        self._instance = secrets.token_hex(8)

    def handler(self) -> grpc.GenericRpcHandler:
        """Messages cross as bytes, so that one that cannot be parsed gets a clear refusal."""
        methods: dict[str, Any] = {
            "ListModels": grpc.unary_unary_rpc_method_handler(self._list_models)
        }
        for rpc in _RPCS:
            methods[rpc.method] = grpc.stream_stream_rpc_method_handler(partial(self._stream, rpc))
        return grpc.method_handlers_generic_handler(wire.SERVICE, methods)

    async def drain(self, timeout_s: float) -> None:
        """Take no more work. Each stream ends once it has been sent what it is owed."""
        self._draining = True
        for reader in self._readers.values():
            reader.cancel()
        deadline_s = time.monotonic() + timeout_s
        while self._readers and time.monotonic() < deadline_s:
            await asyncio.sleep(0.02)

    async def _list_models(self, request: bytes, context: Context) -> bytes:
        if self._draining:
            await context.abort(grpc.StatusCode.UNAVAILABLE, wire.STOPPING)
        await context.send_initial_metadata(((wire.INSTANCE_KEY, self._instance),))
        try:
            stored = await asyncio.to_thread(self._engine.store.scan)
        except OSError as error:
            cause = f"the server cannot read its folder of models: {error.strerror}"
            await context.abort(grpc.StatusCode.UNAVAILABLE, cause)
        limits = pb.Limits(
            request_bytes=wire.MAX_MESSAGE_BYTES,
            request_segments=wire.MAX_REQUEST_ITEMS,
            segment_samples=MAX_SEGMENT_SAMPLES,
            window_samples=self._limits.window_samples,
        )
        return pb.ListModelsResponse(
            models=map(self._offer, stored.values()),
            limits=limits,
            device=self._engine.device,
            version=__version__,
        ).SerializeToString()

    def _offer(self, stored: StoredModel) -> pb.Model:
        if stored.card is None:
            return pb.Model(name=_utf8(stored.name), fault=_utf8(stored.fault))
        return pb.Model(
            name=stored.name,
            fingerprint=self._engine.fingerprint(stored),
            card_json=msgspec.structs.replace(stored.card, int8_ranges={}).to_json(),
            is_default=stored.name in self._default_models,
        )

    async def _stream(self, rpc: Rpc[Any, Any], _requests: Any, context: Context) -> None:
        if self._draining:
            await context.abort(grpc.StatusCode.UNAVAILABLE, wire.STOPPING)
        if len(self._readers) >= self._limits.streams:
            full = f"the server already has its limit of {self._limits.streams} streams"
            await _refuse(context, grpc.StatusCode.UNAVAILABLE, "full", full)
        account = Account()
        reader = self._readers[account] = asyncio.create_task(self._read(rpc, context, account))
        reader.add_done_callback(lambda _: account.has_replies.set())
        metrics.CLIENTS.labels(account.name).inc()
        try:
            await context.send_initial_metadata(((wire.INSTANCE_KEY, self._instance),))
            while account.owed_samples or not reader.done():
                await account.has_replies.wait()
                account.has_replies.clear()
                while account.replies:
                    await self._write(rpc, context, account)
            if reader.cancelled():
                await context.abort(grpc.StatusCode.UNAVAILABLE, wire.STOPPING)
            if isinstance(error := reader.exception(), DecodeError | ValueError):
                malformed = f"malformed request: {error}"
                await _refuse(context, grpc.StatusCode.INVALID_ARGUMENT, "malformed", malformed)
            reader.result()
        finally:
            reader.cancel()
            del self._readers[account]
            self._dispatcher.remove(account)
            metrics.CLIENTS.labels(account.name).dec()

    async def _write(self, rpc: Rpc[Any, Any], context: Context, account: Account) -> None:
        replies, samples = [], 0
        for number, answer, settled in account.replies:
            replies.append((number, answer))
            if (samples := samples + settled) >= _RESPONSE_SAMPLES:
                break
        del account.replies[: len(replies)]
        with metrics.timing("send"):
            response = rpc.pack_response(replies)
        await context.write(response)
        account.owed_samples -= samples
        account.has_room.set()

    async def _read(self, rpc: Rpc[Any, Any], context: Context, account: Account) -> None:
        while (data := await context.read()) is not grpc.aio.EOF:
            with metrics.timing("receive"):
                route, items = rpc.unpack_request(data)
            model = await self._model(route, rpc.task)
            if isinstance(model, Fault):
                for number, _ in items:
                    account.refuse(number, model)
            else:
                self._dispatcher.submit(account, items, model, route.live, self._has_room(account))
            del data, items
            # A live stream is read on so that it can be refused, while it takes its replies.
            while not self._has_room(account) and (account.replies or not route.live):
                account.has_room.clear()
                await account.has_room.wait()

    def _has_room(self, account: Account) -> bool:
        return account.owed_samples * len(self._readers) < self._limits.queue_samples

    async def _model(self, route: Route, task: str) -> Model | Fault:
        try:
            if not (model := self._engine.loaded(route)):
                model = await asyncio.wrap_future(self._loaders.submit(self._engine.load, route))
        except (ModelError, OSError) as error:
            return Fault(Cause.MODEL, _utf8(str(error))[:500])
        if model.card.task != task:
            return Fault(Cause.MODEL, f"{model.card.name} is not a model for the {task} task")
        return model


async def _refuse(context: Context, status: grpc.StatusCode, cause: str, message: str) -> NoReturn:
    metrics.ERRORS.labels(cause).inc()
    await context.abort(status, message)


def _utf8(text: str) -> str:
    """A file's name need not be valid UTF-8, and a protobuf string must."""
    return text.encode(errors="replace").decode()

"""Converts between protobuf messages and the objects that both ends work with."""

import enum
from collections.abc import Iterable, Sequence, Sized
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import numpy as np
from msgspec import Struct

from porecall.card import MAX_SEGMENT_SAMPLES
from porecall.segments import Segment, SegmentCall
from porecall.v1 import basecaller_pb2 as pb

SERVICE = pb.DESCRIPTOR.services_by_name["Basecaller"].full_name
#: gRPC's own default, so clients in other languages need no setting.
MAX_MESSAGE_BYTES = 4 << 20
MAX_REQUEST_ITEMS = 4096
#: Both ends ping a silent peer this often, and give it up if the answer takes as long again.
KEEPALIVE_S = 10
#: Each call's initial metadata holds, under this key, an id that no other server process has.
INSTANCE_KEY = "porecall-instance"
STOPPING = "the server is stopping"

_SAMPLE = np.dtype("<i2")

CHANNEL_OPTIONS = (
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.keepalive_time_ms", KEEPALIVE_S * 1000),
    ("grpc.keepalive_timeout_ms", KEEPALIVE_S * 1000),
    ("grpc.http2.ping_timeout_ms", KEEPALIVE_S * 1000),
    ("grpc.http2.max_pings_without_data", 0),
    # Probing grows each stream's buffer to many megabytes, outside the bounds on our queues.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", 1 << 20),
)


class Route(Struct, frozen=True):
    model: str
    fingerprint: str
    live: bool = False

    def to_message(self) -> pb.Route:
        priority = pb.PRIORITY_LIVE if self.live else pb.PRIORITY_UNSPECIFIED
        return pb.Route(model=self.model, fingerprint=self.fingerprint, priority=priority)

    @classmethod
    def from_message(cls, message: pb.Route) -> "Route":
        return cls(message.model, message.fingerprint, message.priority == pb.PRIORITY_LIVE)


class Cause(enum.IntEnum):
    OTHER = pb.Error.CODE_UNSPECIFIED
    INVALID = pb.Error.CODE_INVALID
    MODEL = pb.Error.CODE_MODEL
    OVERLOADED = pb.Error.CODE_OVERLOADED
    MISFIT = pb.Error.CODE_MISFIT


@dataclass(frozen=True)
class Fault:
    """Why one item got no answer."""

    #: A `Cause`, or one that only a newer server knows.
    cause: int
    message: str
    retryable: bool = False


class Item(Protocol):
    """A piece of work for any RPC. Queues and windows count its signal."""

    @property
    def signal(self) -> Any: ...


ItemT = TypeVar("ItemT", bound=Item)
AnswerT = TypeVar("AnswerT")


class Rpc(Protocol[ItemT, AnswerT]):
    """All that differs between streaming RPCs. Items and answers travel with their ids."""

    #: The method's name, and the `task` in the cards of the models that serve it.
    method: str
    task: str

    def pack_request(self, route: Route, items: Iterable[tuple[int, ItemT]]) -> bytes: ...

    def unpack_request(self, data: bytes) -> tuple[Route, Sequence[tuple[int, ItemT | Fault]]]: ...

    def pack_response(self, replies: Iterable[tuple[int, AnswerT | Fault]]) -> bytes: ...

    def unpack_response(self, data: bytes) -> Sequence[tuple[int, AnswerT | Fault]]: ...


class CallReplies:
    """The half of an `Rpc` that Basecall and Revise share."""

    def pack_response(self, replies: Iterable[tuple[int, SegmentCall | Fault]]) -> bytes:
        response = pb.BasecallResponse()
        for number, answer in replies:
            if isinstance(answer, Fault):
                response.replies.add(id=number, error=pack_error(answer))
            else:
                call = response.replies.add(id=number).call
                call.bases, call.qualities, call.moves = (
                    answer.bases,
                    answer.qualities,
                    answer.moves,
                )
        return response.SerializeToString()

    def unpack_response(self, data: bytes) -> list[tuple[int, SegmentCall | Fault]]:
        return [
            (reply.id, _answer(reply)) for reply in pb.BasecallResponse.FromString(data).replies
        ]


class BasecallRpc(CallReplies):
    method = "Basecall"
    task = "basecall"

    def pack_request(self, route: Route, items: Iterable[tuple[int, Segment]]) -> bytes:
        request = pb.BasecallRequest(route=route.to_message())
        for number, segment in items:
            request.segments.add(**segment_fields(number, segment))
        return request.SerializeToString()

    def unpack_request(self, data: bytes) -> tuple[Route, list[tuple[int, Segment | Fault]]]:
        request = pb.BasecallRequest.FromString(data)
        check_count(request.segments, "segments")
        items = [(message.id, unpack_segment(message)) for message in request.segments]
        return Route.from_message(request.route), items


def check_count(messages: Sized, noun: str) -> None:
    if len(messages) > MAX_REQUEST_ITEMS:
        raise ValueError(f"it has more than {MAX_REQUEST_ITEMS} {noun}")


def segment_fields(number: int, segment: Segment) -> dict[str, Any]:
    """A `Segment` message's. Protobuf takes them in its place, which saves copying the signal."""
    signal = segment.signal.astype(_SAMPLE, copy=False).tobytes()
    return {"id": number, "signal": signal, "shift": segment.shift, "scale": segment.scale}


def unpack_segment(message: pb.Segment) -> Segment | Fault:
    signal, shift, scale = message.signal, message.shift, message.scale
    if len(signal) % 2:
        return Fault(Cause.INVALID, "the signal has an odd number of bytes, so it is not int16")
    if not 0 < len(signal) // 2 <= MAX_SEGMENT_SAMPLES:
        rule = f"a segment must have from 1 to {MAX_SEGMENT_SAMPLES} samples"
        return Fault(Cause.INVALID, f"{rule}, not {len(signal) // 2}")
    if not (abs(shift) <= 1e6 and 1e-3 <= scale <= 1e6):
        return Fault(Cause.INVALID, f"a shift of {shift:g} or scale of {scale:g} is out of range")
    return Segment(np.frombuffer(signal, _SAMPLE), shift, scale)


def pack_error(fault: Fault) -> pb.Error:
    code = pb.Error.Code.Name(fault.cause)
    return pb.Error(code=code, message=fault.message, retryable=fault.retryable)


def unpack_error(error: pb.Error) -> Fault:
    return Fault(error.code, error.message, error.retryable)


def _answer(reply: pb.BasecallReply) -> SegmentCall | Fault:
    if reply.HasField("call"):
        call = reply.call
        return SegmentCall(call.bases, call.qualities, call.moves)
    return unpack_error(reply.error)

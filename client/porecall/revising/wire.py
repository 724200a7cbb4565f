"""The Revise RPC's requests, to and from protobuf."""

from collections.abc import Iterable

import numpy as np

from porecall.revising.stretches import Draft, Stretch
from porecall.v1 import basecaller_pb2 as pb
from porecall.wire import (
    CallReplies,
    Cause,
    Fault,
    Route,
    check_count,
    segment_fields,
    unpack_segment,
)


class ReviseRpc(CallReplies):
    method = "Revise"
    task = "revise"

    def pack_request(self, route: Route, items: Iterable[tuple[int, Stretch]]) -> bytes:
        request = pb.ReviseRequest(route=route.to_message())
        for number, stretch in items:
            opinion = stretch.second_opinion
            request.stretches.add(
                segment=segment_fields(number, stretch.segment),
                call=_pack_draft(stretch.call),
                second_opinion=opinion and _pack_draft(opinion),
            )
        return request.SerializeToString()

    def unpack_request(self, data: bytes) -> tuple[Route, list[tuple[int, Stretch | Fault]]]:
        request = pb.ReviseRequest.FromString(data)
        check_count(request.stretches, "stretches")
        items = [(message.segment.id, _stretch(message)) for message in request.stretches]
        return Route.from_message(request.route), items


def _pack_draft(draft: Draft) -> pb.Draft:
    starts = draft.starts.astype("<u4").tobytes()
    return pb.Draft(bases=draft.bases, qualities=draft.qualities, starts=starts, sites=draft.sites)


def _stretch(message: pb.Stretch) -> Stretch | Fault:
    segment = unpack_segment(message.segment)
    if isinstance(segment, Fault):
        return segment
    samples, has_opinion = len(segment.signal), message.HasField("second_opinion")
    try:
        opinion = _draft(message.second_opinion, samples) if has_opinion else None
        return Stretch(segment, _draft(message.call, samples), opinion)
    except ValueError as error:
        return Fault(Cause.INVALID, str(error))


def _draft(message: pb.Draft, samples: int) -> Draft:
    bases, qualities, sites = message.bases, message.qualities, message.sites
    if len(bases) > samples:
        raise ValueError("the call has more bases than its signal has samples")
    if len(message.starts) != 4 * len(bases) or {len(qualities), len(sites)} - {0, len(bases)}:
        raise ValueError("the call's starts, qualities or sites do not number as its bases do")
    starts = np.frombuffer(message.starts, "<u4").astype(np.int64)
    if (np.diff(starts, append=samples - 1) < 0).any():
        raise ValueError("the call's starts must never fall, and must lie in the signal")
    return Draft(bases, qualities, starts, sites)

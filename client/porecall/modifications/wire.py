"""The CallModifications RPC's messages, to and from protobuf."""

from collections.abc import Iterable

import numpy as np

from porecall.modifications.excerpts import GAUGE_BASES, GAUGE_SAMPLES, Excerpt, Gauge
from porecall.v1 import basecaller_pb2 as pb
from porecall.wire import (
    Cause,
    Fault,
    Route,
    check_count,
    pack_error,
    segment_fields,
    unpack_error,
    unpack_segment,
)

#: With up to nine codes, this keeps an answer within 3 bytes a sample, like any other.
_SAMPLES_A_SITE = 3


class ModificationsRpc:
    """An answer holds a byte for each site and code."""

    method = "CallModifications"
    task = "modifications"

    def pack_request(self, route: Route, items: Iterable[tuple[int, Excerpt]]) -> bytes:
        request = pb.ModificationsRequest(route=route.to_message())
        for number, excerpt in items:
            request.excerpts.add(
                segment=segment_fields(number, excerpt.segment),
                bases=excerpt.bases,
                starts=excerpt.starts.astype("<u4").tobytes(),
                sites=excerpt.site_samples.astype("<u4").tobytes(),
                gauge_bases=excerpt.gauge.bases,
                gauge_signal=excerpt.gauge.signal.astype("<i2", copy=False).tobytes(),
            )
        return request.SerializeToString()

    def unpack_request(self, data: bytes) -> tuple[Route, list[tuple[int, Excerpt | Fault]]]:
        request = pb.ModificationsRequest.FromString(data)
        check_count(request.excerpts, "excerpts")
        items = [(message.segment.id, _excerpt(message)) for message in request.excerpts]
        return Route.from_message(request.route), items

    def pack_response(self, replies: Iterable[tuple[int, bytes | Fault]]) -> bytes:
        response = pb.ModificationsResponse()
        for number, answer in replies:
            if isinstance(answer, Fault):
                response.replies.add(id=number, error=pack_error(answer))
            else:
                response.replies.add(id=number, probabilities=answer)
        return response.SerializeToString()

    def unpack_response(self, data: bytes) -> list[tuple[int, bytes | Fault]]:
        return [
            (each.id, unpack_error(each.error) if each.HasField("error") else each.probabilities)
            for each in pb.ModificationsResponse.FromString(data).replies
        ]


def _excerpt(message: pb.Excerpt) -> Excerpt | Fault:
    segment = unpack_segment(message.segment)
    if isinstance(segment, Fault):
        return segment
    samples, bases, gauge_bases = len(segment.signal), message.bases, message.gauge_bases
    if not 0 < len(bases) <= samples + 20 or len(message.starts) != 4 * len(bases):
        return Fault(Cause.INVALID, "the bases do not fit the signal, or do not each have a start")
    starts = np.frombuffer(message.starts, "<u4").astype(np.int64)
    if (np.diff(starts, append=samples) < 0).any():
        return Fault(Cause.INVALID, "the starts must never fall, nor pass the end of the signal")
    if len(message.sites) % 4 or not 0 < len(message.sites) // 4 <= -(-samples // _SAMPLES_A_SITE):
        rule = f"at least one site, and at most one for every {_SAMPLES_A_SITE} samples"
        return Fault(Cause.INVALID, f"an excerpt must have {rule}")
    sites = np.frombuffer(message.sites, "<u4").astype(np.int64)
    if (np.diff(sites, append=samples) <= 0).any():
        return Fault(Cause.INVALID, "the sites must rise, and lie in the signal")
    gauged = min(len(gauge_bases), GAUGE_SAMPLES)
    if len(gauge_bases) > GAUGE_BASES or len(message.gauge_signal) != 2 * gauged:
        return Fault(Cause.INVALID, "the gauge is too long, or its samples do not fit its bases")
    gauge = Gauge(gauge_bases, np.frombuffer(message.gauge_signal, "<i2"))
    return Excerpt(segment, bases, starts, sites, gauge)

"""The servers that a client works with, and what they offer together."""

import logging
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from porecall.card import ModelCard
from porecall.discovery import Discovery
from porecall.errors import ModelError, ServerError
from porecall.notices import Notices
from porecall.replica import CONNECT_S, Endpoint, Replica

log = logging.getLogger(__name__)

#: Once one replica has answered, the others have this long to do so.
_STRAGGLERS_S = 2.0


@dataclass(frozen=True)
class Offer:
    """A model that the server has."""

    card: ModelCard
    fingerprint: str
    is_default: bool = False


@dataclass(frozen=True)
class Catalogue:
    offers: tuple[Offer, ...]
    #: Why each of the other models cannot be used, by name.
    faults: dict[str, str]
    device: str
    #: What keeps one replica busy. A `Stream` scales it to those that it has.
    window_samples: int


class Connection:
    """Several streams, on any threads, may share one."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.discovery = Discovery(endpoint)
        self.notices = Notices()
        #: The window in all of its catalogues.
        self.window_samples = 0
        #: The most replicas that have answered at once. With fewer, one may yet come back.
        self.most_replicas = 1

    def catalogue(self, wanted: Mapping[str, str] | None = None) -> Catalogue:
        """Ask anew. Where replicas differ in a model, take the fingerprint in `wanted`, by name,
        or else the one that has the most capacity behind it."""
        wanted = wanted or {}
        replicas = sorted(self._ask(wanted), key=self.discovery.rank)
        self.discovery.report_missing()
        # Otherwise a job would take its model for gone, and --force would undo its work.
        if (lacking := _lacking(replicas, wanted)) and self.discovery.lacks_a_name:
            raise ServerError(
                f"no replica that answered has the job's own {lacking[0]}; run it again when "
                "the others are back, or leave them out of --server"
            )
        self.count_replicas(len(replicas))
        self.window_samples = self.window_samples or replicas[0].window_samples
        offers, faults = _merge(replicas, wanted)
        devices = dict.fromkeys(replica.listing.device for replica in replicas)
        return Catalogue(offers, faults, "; ".join(devices), self.window_samples)

    def count_replicas(self, answering: int) -> None:
        if answering > self.most_replicas:
            self.most_replicas = answering
            log.info("%s has %d replicas", self.endpoint, answering)

    def close(self) -> None:
        self.discovery.close()
        self.endpoint.close()

    def _ask(self, wanted: Mapping[str, str]) -> list[Replica]:
        start_s, found_s = time.monotonic(), None
        self.discovery.search_again()
        while True:
            is_searching = self.discovery.wait(0.05)
            replicas = [one for one in self.discovery.replicas() if one.listed_s >= start_s]
            now_s = time.monotonic()
            if not replicas:
                self._give_up_if_hopeless(is_late=now_s - start_s > CONNECT_S)
                continue
            found_s = found_s or now_s
            if now_s - found_s > _STRAGGLERS_S:
                return replicas
            if not is_searching:
                if not (_lacking(replicas, wanted) and self.endpoint.has_replicas):
                    return replicas
                time.sleep(0.1)  # A load balancer may hide the one that has it.
                self.discovery.search_again()

    def _give_up_if_hopeless(self, is_late: bool) -> None:
        reasons = self.discovery.reasons()
        if all(reason and (is_late or not reason.may_pass) for reason in reasons):
            causes = "; ".join(dict.fromkeys(map(str, reasons)))
            raise ServerError(f"cannot use {self.endpoint}: {causes}")


def _lacking(replicas: Sequence[Replica], wanted: Mapping[str, str]) -> list[str]:
    there = {(model.name, model.fingerprint) for one in replicas for model in one.listing.models}
    return [name for name, fingerprint in wanted.items() if (name, fingerprint) not in there]


def _merge(
    replicas: Sequence[Replica], wanted: Mapping[str, str]
) -> tuple[tuple[Offer, ...], dict[str, str]]:
    kinds: dict[str, dict[str, Offer]] = {}
    capacity: Counter[tuple[str, str]] = Counter()
    faults = {}
    for replica in replicas:
        for model in replica.listing.models:
            try:
                if model.fault:
                    raise ModelError(model.fault)
                if (model.name, model.fingerprint) not in capacity:
                    card = ModelCard.from_json(model.card_json)
                    offer = Offer(card, model.fingerprint, model.is_default)
                    kinds.setdefault(model.name, {})[model.fingerprint] = offer
                capacity[model.name, model.fingerprint] += replica.window_samples
            except ModelError as error:
                faults[model.name] = str(error)
    offers = tuple(
        found.get(wanted.get(name, "")) or found[max(found, key=lambda f: capacity[name, f])]
        for name, found in kinds.items()
    )
    return offers, {name: fault for name, fault in faults.items() if name not in kinds}

"""What has been logged of a connection's troubles, so that each is told once, by one stream."""

import threading


class Notices:
    def __init__(self) -> None:
        self._told: set[str] = set()
        self._lock = threading.Lock()

    def is_news(self, subject: str) -> bool:
        """True for the first to ask, and then for nobody until it is forgotten."""
        with self._lock:
            is_news = subject not in self._told
            self._told.add(subject)
        return is_news

    def forget(self, subject: str) -> None:
        self._told.discard(subject)

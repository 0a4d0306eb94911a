"""Continuous selections and edits, with a record of what each one was answered."""

import itertools
import threading
import time
from collections import Counter

import httpx

from support.servers import ADMIN, wait_for


class Traffic:
    """Selects on `readers` and edits through `writers`. A test may change either list."""

    def __init__(self, readers, writers):
        self.readers, self.writers = readers, writers
        self.selects, self.edits = Counter(), Counter()
        self.present, self.absent = set(), set()
        self._over = threading.Event()
        steps = (self._select, self._select, self._edit)
        self._threads = [threading.Thread(target=self._repeat, args=[step]) for step in steps]

    def _repeat(self, step):
        numbers = itertools.count()  # Its own, so that the mix of edits does not depend on timing.
        with httpx.Client(timeout=60, trust_env=False, headers=ADMIN) as http:
            while not self._over.is_set():
                step(http, next(numbers))
                time.sleep(0.01)

    def _select(self, http, n):
        for server in list(self.readers):
            body = {"query": f"dog cat {n % 50}"}
            self.selects[_status(http.post, f"{server.url}/select", json=body)] += 1

    def _edit(self, http, n):
        """An edit that was not acknowledged may have gone either way, so it is not tracked."""
        writers = list(self.writers)
        url = f"{writers[n % len(writers)].url}/selectors/topics/examples"
        if n % 5 == 0 and self.present:
            name = self.present.pop()
            status, record = _status(http.delete, f"{url}/{name}"), self.absent
        else:
            name, record = f"live-{n}", self.present
            row = {"id": name, "input": f"dog sheep {n}", "output": "animal"}
            status = _status(http.post, url, json={"examples": [row]})
        self.edits[status] += 1
        if status == 200:
            record.add(name)

    def go_on(self, edit_status=200, edits=5):
        """Wait until more edits have got `edit_status`, and more selections an answer."""
        selects, before = self.selects.total(), self.edits[edit_status]
        wait_for(lambda: self.edits[edit_status] >= before + edits)
        wait_for(lambda: not self.readers or self.selects.total() >= selects + 20)

    def lost(self, server):
        """The acknowledged edits that a server does not show."""
        lines = server.http.get("/selectors/topics/export").iter_lines()
        text = "".join(lines)
        missing = {name for name in self.present if f'"{name}"' not in text}
        return missing | {name for name in self.absent if f'"{name}"' in text}

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._over.set()
        for thread in self._threads:
            thread.join()


def _status(send, url, **options):
    try:
        return send(url, **options).status_code
    except httpx.TransportError:
        return "no answer"

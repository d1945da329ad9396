"""The one path from a capture to its chosen frames."""

from collections.abc import Iterable, Iterator

import numpy as np

from ibdissect.capture.batch import Batch
from ibdissect.dissect.dissection import Dissection
from ibdissect.track import new_passes
from iblayers.declare.layer import Layer


class Pipeline:
    def __init__(self, where: str | None = None, count: int | None = None) -> None:
        """`count` ends the run after that many frames have passed the filter."""
        self.count, self.matches = count, None
        if where and where.strip():
            from ibdissect.filter import compile_filter  # the parser takes a while to load

            self.matches = compile_filter(where)

    def run(self, batches: Iterable[Batch], first: Layer | None = None) -> Iterator[Dissection]:
        left, passes = self.count, new_passes()
        for batch in batches:
            if left is not None and self.matches is None:
                batch = batch.head(left)
            dissection = Dissection.of(batch, first, passes)
            if self.matches and len(batch):
                rows = np.flatnonzero(self.matches(dissection))
                dissection = dissection.choose(rows[:left])
            yield dissection
            if left is not None and not (left := left - len(dissection)):
                return

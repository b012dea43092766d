"""The progress record that callbacks receive, and the progress bars of `verbose`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from numpy.typing import NDArray

from ._params import Stage

CopyCenters = Callable[[], NDArray[Any] | None]


@dataclass(frozen=True)
class Progress:
    """The progress report that `callback` receives. During a long step, it is repeated every half second.

    Attributes
    ----------
    stage : "seeding", "lloyd", "search", "batches", "bisecting", "choosing" or "labelling"
        The stage of the fit. Respectively: initialization, Lloyd's algorithm, the local search, mini-batch
        updates, splitting clusters, fitting each k in `choose_k`, and the final assignment
        of a "fast" fit with very many clusters.
    step : int
        The number of completed steps of this stage, such as iterations, batches or splits.
    total : int or None
        The maximum number of steps of this stage, if known.
    inertia : float or None
        The inertia so far, if known. During "batches" it is an estimate.

    Examples
    --------
    >>> reports = []
    >>> model = nucleate.KMeans(2, init="first", effort="plain", callback=reports.append)
    >>> model = model.fit([[0.0], [2.0], [10.0], [12.0]])
    >>> reports[-1].stage, reports[-1].inertia
    ('lloyd', 4.0)
    """

    stage: Stage
    step: int
    total: int | None
    inertia: float | None

    @cached_property
    def centers(self) -> NDArray[Any] | None:
        """A copy of the current centers, made on first access.

        None during seeding, bisecting and choosing, in a repeated report, and once the callback has returned.
        """
        copy: CopyCenters | None = vars(self).get("_copy_centers")
        return copy() if copy else None

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_copy_centers"}


Callback = Callable[[Progress], bool | None]


class Reporter:
    """The core's observer: passes each step to the callback and, if `verbose`, to a tqdm bar."""

    def __init__(self, callback: Callback | None, verbose: bool) -> None:
        if callback is not None and not callable(callback):
            raise TypeError(f"callback must be callable or None, not {callback!r}.")
        self.callback = callback
        self.verbose = verbose
        self.stopped = False
        self._bar: Any = None
        self._stage = ""

    def __call__(
        self, stage: Stage, step: int, total: int | None, inertia: float | None, centers: CopyCenters
    ) -> bool:
        progress = Progress(stage, step, total, inertia)
        if self.verbose:
            self._update_bar(progress)
        # Not a dataclass field, so that a record that the callback retains does not refer to the fit.
        vars(progress)["_copy_centers"] = centers
        try:
            self.stopped = self.callback is not None and bool(self.callback(progress))
        finally:
            del vars(progress)["_copy_centers"]
        return self.stopped

    def _update_bar(self, progress: Progress) -> None:
        from tqdm.auto import tqdm

        if progress.stage != self._stage:
            self.close()
            self._stage = progress.stage
            self._bar = tqdm(desc=progress.stage, total=progress.total, unit="step")
        self._bar.total = progress.total
        postfix = "" if progress.inertia is None else f"inertia {progress.inertia:.7g}"
        self._bar.set_postfix_str(postfix, refresh=False)
        self._bar.update(progress.step - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            # Most stages end before their step limit, and the bar should show them as complete.
            self._bar.total = self._bar.n
            self._bar.close()

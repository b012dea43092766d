"""Lets threadpoolctl limit the thread count of the core."""

import threadpoolctl

from . import _nucleate_core as core


class _Controller(threadpoolctl.LibController):
    # Code written for scikit-learn limits the threads of k-means through this API name.
    user_api = "openmp"
    internal_api = "nucleate"
    filename_prefixes = ("_nucleate_core",)

    def get_num_threads(self) -> int:
        return core.get_default_threads()

    def set_num_threads(self, num_threads: int) -> None:
        core.limit_threads(max(num_threads, 0))

    def get_version(self) -> str:
        return core.VERSION


def register_controller() -> None:
    threadpoolctl.register(_Controller)

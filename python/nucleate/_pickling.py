"""The pickle format of estimators and results."""

import inspect
import io
import pickle
from dataclasses import dataclass
from typing import Any

State = dict[str, Any]

# Incremented whenever an older release would misread the state. A pickle without the key has version 1.
FORMAT_VERSION = 1
_FORMAT_KEY = "_nucleate_format"


def add_format_version(state: State) -> State:
    return {**state, _FORMAT_KEY: FORMAT_VERSION}


def migrate_state(state: State) -> State:
    """Returns the attributes in a pickled or copied `state`, after checking its format version."""
    state = {name: value.value if isinstance(value, _Transient) else value for name, value in state.items()}
    version = state.pop(_FORMAT_KEY, 1)
    if version > FORMAT_VERSION:
        raise pickle.UnpicklingError(
            f"This model is stored in format {version}, and this version of nucleate reads up to"
            f" {FORMAT_VERSION}. Upgrade nucleate to open it."
        )
    return state


def get_parameter_defaults(estimator_class: type) -> State:
    """Returns the constructor's defaults, which fill in the parameters that an older pickle lacks."""
    parameters = inspect.signature(estimator_class).parameters.values()
    return {item.name: item.default for item in parameters if item.default is not item.empty}


def wrap_if_unpicklable(value: Any, owner: object) -> Any:
    """Returns `value`, an attribute of `owner`, as it is if it can be pickled, and else as `_Transient`."""
    try:
        _DryRunPickler(owner).dump(value)
    except Exception:  # `__reduce__` and `__getstate__` can raise any exception.
        return _Transient(value)
    return value


@dataclass
class _Transient:
    """A value that `copy` preserves and that a pickle stores as None."""

    value: Any

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()

    def __deepcopy__(self, memo: object) -> _Transient:
        return self


class _DryRunPickler(pickle.Pickler):
    """Discards its output. It skips `owner`, whose `__getstate__` would start another dry run."""

    def __init__(self, owner: object) -> None:
        super().__init__(io.BytesIO())
        self.owner = owner

    def persistent_id(self, value: Any) -> str | None:
        return "owner" if value is self.owner else None

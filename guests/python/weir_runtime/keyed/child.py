"""A keyed child with its setup: the checks of the contract's `init`."""

from collections.abc import Sequence

from ..plan import Plan
from ..problems import Mistake
from ..runner import Runner
from .keys import Keys
from .signature import KeyedSignature
from .state import Layout


class KeyedPlan:
    """Everything that the build can prepare."""

    def __init__(self, signature: KeyedSignature) -> None:
        self.signature = signature
        self.plain = Plan(signature.plain)
        self.layout = Layout(signature.state)


class Child:
    """`fields` and `key` have names and types. `windows` is `none`, `fixed` or `sessions`."""

    def __init__(
        self,
        plan: KeyedPlan,
        root: str,
        parameters: str,
        fields: Sequence[tuple[str, str]],
        key: Sequence[tuple[str, str]],
        windows: str,
    ) -> None:
        _check_methods(plan.signature, windows)
        self.signature = plan.signature
        self.layout = plan.layout
        self.plain = Runner(plan.plain, root, parameters, fields)
        self.keys = Keys(key, fields, self.plain.input)
        self.has_timers = windows == "none" and plan.signature.on_timer is not None
        self.repeats_rows = windows == "fixed"


def _check_methods(signature: KeyedSignature, windows: str) -> None:
    if windows == "none" and signature.on_close and not signature.on_timer:
        raise Mistake(
            "its `on_close` would never run without windows; add `window` to the child's `state`"
        )
    if windows != "none" and signature.on_timer and not signature.on_close:
        raise Mistake(
            "its `on_timer` would never run with windows; use `on_close`, "
            "or remove `window` from the child's `state`"
        )
    if windows == "sessions" and not signature.merge:
        raise Mistake("sessions can merge, so it needs the method `merge(self, other)`")

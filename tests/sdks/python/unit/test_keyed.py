"""A keyed child runs a call's events, and gives the same results wherever a call ends."""

import json
import random
import unittest
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, make_dataclass
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from types import SimpleNamespace

from support import ROOT

import weir
from weir_runtime.input import Stored
from weir_runtime.keyed.call import CLOSE, MERGE, ROW, TIMER, Call, Refusal
from weir_runtime.keyed.child import Child, KeyedPlan
from weir_runtime.keyed.run import transform
from weir_runtime.keyed.signature import keyed_signature_of
from weir_runtime.problems import Mistake

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
TEXT = [("message", "string")]


def at(micros):
    return EPOCH + timedelta(microseconds=micros)


def stored(values):
    return Stored(values, None in values)


def start(state, windows="none", parameters="{}", fields=TEXT, key=(("user", "string"),)):
    return Child(KeyedPlan(keyed_signature_of(state)), ROOT, parameters, fields, key, windows)


def run(child, events, rows=(), keys=(["a", "b", "c"],), after=None, window=None):
    """An event is its kind, slot, operand and time. `after` is the outcome of an earlier call."""
    kinds, slots, operands, times = zip(*((*it, 0, 0)[:4] for it in events), strict=True)
    starts, ends = ([it] * len(events) for it in window) if window else ([], [])
    columns = after.states if after else [(it, []) for it in child.layout.fields]
    # The host hands these texts back decoded.
    states = [
        [it.decode() if it and each.kind.type in ("json", "decimal") else it for it in values]
        for each, values in columns
    ]
    call = Call(
        SimpleNamespace(
            kinds=kinds, slots=slots, operands=operands, times=times, starts=starts, ends=ends
        ),
        [stored(list(rows))],
        3,
        (lambda: list(map(stored, keys))) if keys is not None else None,
        after.slots if after else [],
        list(map(stored, states)),
        after.timers if after else {},
    )
    return transform(child, call)


def row_events(count, slot=0):
    return [(ROW, slot, row) for row in range(count)]


def records(outcome, output=0):
    emitted = outcome.outputs[output]
    return list(zip(emitted.origins, *(values for _, values in emitted.columns), strict=True))


def states(outcome):
    columns = [values for _, values in outcome.states]
    return {slot: [it[row] for it in columns] for row, slot in enumerate(outcome.slots)}


def refusal(outcome):
    assert isinstance(outcome, Refusal), outcome
    return outcome.event, str(outcome.signal)


@dataclass
class Total:
    user: str
    start: datetime
    end: datetime
    trail: str


@weir.keyed
@dataclass
class HTTPVisitTrail:
    trail: str = ">"

    def on_row(self, mark: str, ctx: weir.Context) -> None:
        self.trail += mark

    def on_close(self, ctx: weir.Context) -> Total:
        return Total(ctx.key, ctx.start, ctx.end, self.trail)

    def merge(self, other: "HTTPVisitTrail") -> None:
        self.trail += other.trail


@weir.keyed
@dataclass
class Script:
    """Runs each row as Python, and `later` when the timer fires."""

    count: int = 0
    later: str = ""

    def on_row(self, code: str, ctx: weir.Context) -> list[str]:
        self.count += 1
        return self.run(code, ctx)

    def on_timer(self, ctx: weir.Context) -> list[str]:
        return [f"fired {ctx.time.microsecond}", *self.run(self.later, ctx)]

    def on_close(self, ctx: weir.Context) -> None:
        pass

    def run(self, code, ctx):
        out = []
        exec(code, globals(), {"self": self, "ctx": ctx, "out": out})
        return out


def holder(annotation, default, *values):
    """A child whose row `i` sets its one field to `values[i]`, or else leaves it."""

    def on_row(self, row: str, ctx) -> str:
        before = repr(self.value)
        if int(row) < len(values):
            self.value = values[int(row)]
        return before

    def on_close(self, ctx) -> None: ...

    fields = [("value", annotation, field(default_factory=lambda: default))]
    methods = {"on_row": on_row, "on_close": on_close}
    return start(weir.keyed(make_dataclass("Holder", fields, namespace=methods)), "fixed")


class Windows(unittest.TestCase):
    def test_state_is_loaded_merged_closed_and_returned(self):
        child = start(HTTPVisitTrail, "sessions")
        first = run(child, [(ROW, 2, 0), (ROW, 0, 1)], "xy", keys=None, window=(5, 9))
        self.assertEqual(states(first), {0: [">y"], 2: [">x"]})
        events = [(ROW, 1, 0), (MERGE, 0, 2), (ROW, 0, 0), (CLOSE, 0), (CLOSE, 2)]
        second = run(child, events, "z", after=first, window=(5, 9))
        self.assertEqual(records(second), [(3, "a", 5, 9, ">y>xz")])
        self.assertEqual(states(second), {1: [">z"]})

    def test_the_output_is_named_after_the_class(self):
        self.assertEqual(
            list(keyed_signature_of(HTTPVisitTrail).plain.outputs), ["http_visit_trail"]
        )

    def test_hopping_windows_do_not_share_a_rows_list(self):
        @weir.keyed
        @dataclass
        class Lists:
            items: list[int] | None = None

            def on_row(self, items: weir.Json[list[int]], ctx) -> None:
                if self.items is None:
                    self.items = items
                else:
                    self.items += items

        events = [(ROW, slot, row) for row in (0, 1) for slot in (0, 1)]
        outcome = run(start(Lists, "fixed"), events, ["[1]", "[2]"], window=(0, 1))
        self.assertEqual(states(outcome), {0: [b"[1,2]"], 1: [b"[1,2]"]})

    def test_timers_and_clearing_are_refused(self):
        for call in ("set_timer(at(1))", "cancel_timer()", "clear()"):
            outcome = run(start(Script, "fixed"), row_events(2), ["", f"ctx.{call}"], window=(0, 1))
            self.assertEqual(outcome.event, 1)
            self.assertIn(
                f"`{call.split('(')[0]}` cannot be used with windows", refusal(outcome)[1]
            )


class Timers(unittest.TestCase):
    def test_a_timer_fires_when_due_and_again_if_it_sets_itself(self):
        child = start(Script)
        again = "self.later = 'ctx.set_timer(ctx.time + timedelta(microseconds=10))'"
        first = run(child, [*row_events(2), (TIMER, 0, 0, 4)], [again, "ctx.set_timer(at(5))"])
        self.assertEqual((records(first), first.timers), ([], {0: 5}))
        second = run(child, [(TIMER, 0, 0, 25)], after=first)
        self.assertEqual(records(second), [(0, "fired 5"), (0, "fired 15"), (0, "fired 25")])
        self.assertEqual(second.timers, {0: 35})

    def test_a_timer_that_is_not_later_is_refused(self):
        code = "self.later = 'ctx.set_timer(ctx.time)'; ctx.set_timer(at(5))"
        event, reason = refusal(run(start(Script), [(ROW, 0), (TIMER, 0, 0, 9)], [code]))
        self.assertEqual(event, 1)
        self.assertIn("must be later than", reason)

    def test_cancelling_and_clearing(self):
        for code, expected in [
            ("ctx.cancel_timer()", ({0: [2, ""]}, {})),
            ("ctx.clear(); self.count = 9", ({}, {})),
            ("ctx.clear(); ctx.set_timer(at(7))", ({0: [0, ""]}, {0: 7})),
            ("assert (ctx.timer, ctx.cleared) == (at(5), False)", ({0: [2, ""]}, {0: 5})),
            ("ctx.clear(); assert (ctx.timer, ctx.cleared) == (None, True)", ({}, {})),
        ]:
            outcome = run(start(Script), row_events(2), ["ctx.set_timer(at(5))", code])
            self.assertEqual((states(outcome), outcome.timers), expected, code)

    def test_a_timer_needs_its_method_and_a_zone(self):
        @weir.keyed
        @dataclass
        class Deaf:
            def on_row(self, row: str, ctx) -> None:
                ctx.set_timer(ctx.time)

        self.assertIn("needs the method `on_timer`", refusal(run(start(Deaf), [(ROW, 0)], "x"))[1])
        outcome = run(start(Script), [(ROW, 0)], ["ctx.set_timer(datetime(2025, 1, 1))"])
        self.assertIn("`set_timer`: it has no time zone", refusal(outcome)[1])


class Keys(unittest.TestCase):
    def test_a_key_is_a_value_a_tuple_or_none(self):
        for key, columns, fields, expected in [
            ([], [], TEXT, None),
            ([("at", "timestamp")], [[0, 7]], TEXT, at(7)),
            (
                [("a", "binary"), ("b", "decimal")],
                [[b"", b"x"], ["0", "1.5"]],
                TEXT,
                (b"x", Decimal("1.5")),
            ),
            # The row reads this field as `str`.
            ([("message", "binary")], [[b"", b"x"]], [("message", "binary")], "x"),
        ]:
            code = "out.append(repr(ctx.key))"
            rows = [code if fields is TEXT else code.encode()]
            outcome = run(start(Script, fields=fields, key=key), [(ROW, 1)], rows, columns)
            self.assertEqual(records(outcome), [(0, repr(expected))])


class Failures(unittest.TestCase):
    def test_the_first_failure_ends_the_call(self):
        child = start(Script)
        for rows, expected in [
            (["", "raise weir.Refuse('no')", "raise weir.Abort('late')"], (1, "no")),
            (["", "out.append(1.5)", "raise weir.Retry('late')"], (1, "field `message`: expected")),
            (["", None, "raise weir.Abort('late')"], (1, "field `message`: it is missing or null")),
        ]:
            event, reason = refusal(run(child, row_events(3), rows))
            self.assertEqual((event, reason[: len(expected[1])]), expected)
        self.assertIsInstance(run(child, [(ROW, 0)], ["raise weir.Retry"]).signal, weir.Retry)
        with self.assertRaisesRegex(weir.Abort, "enough"):
            run(child, [(ROW, 0)], ["raise weir.Abort('enough')"])

    def test_an_unreadable_row_that_no_event_names_does_not_matter(self):
        outcome = run(start(Script), [(TIMER, 0, 0), (ROW, 0, 1)], [None, ""])
        self.assertEqual(states(outcome), {0: [1, ""]})

    def test_a_stop_keeps_the_state_and_finishes_the_call(self):
        outcome = run(
            start(Script), row_events(2), ["raise weir.Stop('enough')", "out.append('x')"]
        )
        self.assertEqual((outcome.stop, records(outcome)), ("enough", [(1, "x")]))
        self.assertEqual(states(outcome), {0: [2, ""]})

    def test_a_reason_quotes_neither_key_nor_state(self):
        rows = ["self.later = 'hidden'", "raise KeyError(self.later, ctx.key)"]
        _, reason = refusal(run(start(Script), row_events(2), rows, [["secret"]]))
        self.assertRegex(reason, r"^KeyError: \('<later>', '<user>'\) \(test_keyed.py:\d+\)$")


class Values(unittest.TestCase):
    def test_a_value_of_the_wrong_type_fails_the_event_that_set_it(self):
        for annotation, good, bad, cause in [
            (int, 0, 0.5, "expected int, and got float"),
            (int, -(2**63), 2**63, "it does not fit in 64 bits"),
            (str, "Åse", None, "expected str, and got NoneType"),
            (datetime, EPOCH, datetime(2025, 1, 1), "it has no time zone"),
            (list[int], [1], ["1"], "at `[0]`: expected an integer"),
            (dict[str, int], {}, {1: 1}, "it would change when stored as JSON"),
            (dict[str, int], {}, Counter(), "expected dict, and got Counter"),
            (weir.Json, None, {1}, "it cannot be written as JSON"),
            (weir.Pairs, weir.Pairs(), [], "expected Pairs, and got list"),
        ]:
            child = holder(annotation, good, good, bad)
            # Afterwards the call ends, the window closes, or another row fails.
            for last in [(ROW, 0, 2), (CLOSE, 0), (ROW, 0, 3)]:
                with self.subTest(cause, last=last):
                    outcome = run(child, [*row_events(3), last], "012x", window=(0, 1))
                    self.assertEqual(outcome.event, 1)
                    self.assertIn(f"the state's field `value`: {cause}", refusal(outcome)[1])

    def test_a_value_is_the_same_in_this_call_as_in_the_next(self):
        zoned = datetime(2025, 1, 1, tzinfo=timezone(timedelta(hours=2)))
        for annotation, value, expected in [
            (float, 1, 1.0),
            (Decimal, 1, Decimal(1)),
            (datetime, zoned, zoned.astimezone(UTC)),
            (list[Total], *[[Total("a", EPOCH, EPOCH, "")]] * 2),
        ]:
            child = holder(annotation, value, value)
            together = run(child, row_events(2), "01")
            apart = run(child, [(ROW, 0)], "1", after=run(child, [(ROW, 0)], "0"))
            self.assertEqual([records(together)[1][1], records(apart)[0][1]], [repr(expected)] * 2)

    def test_stored_state_that_does_not_fit_aborts(self):
        earlier = run(holder(int | None, None), [(ROW, 0)], "0")
        with self.assertRaisesRegex(
            weir.Abort, "field `value`: it is missing or null.*state reset"
        ):
            run(holder(int, 0), [(CLOSE, 0)], after=earlier)

    def test_results_do_not_depend_on_where_calls_end(self):
        draw, child = random.Random(1), start(Script)
        rows = [
            "out.append(f'{ctx.key} {self.count}')",
            "ctx.set_timer(at(ctx.time.microsecond + 3))",
            "ctx.cancel_timer()",
            "ctx.clear()",
            "self.later = 'ctx.clear(); ctx.set_timer(at(ctx.time.microsecond + 2))'",
        ]
        for _ in range(50):
            events = [
                (draw.choice([ROW, ROW, TIMER]), draw.randrange(3), draw.randrange(len(rows)), time)
                for time in range(40)
            ]
            whole, part, emitted = run(child, events, rows), None, []
            for index, event in enumerate(events):
                part = run(child, [event], rows, after=part)
                emitted += [(index, text) for _, text in records(part)]
            self.assertTrue(emitted)
            self.assertEqual(
                (emitted, states(part), part.timers), (records(whole), states(whole), whole.timers)
            )


class Declaring(unittest.TestCase):
    def test_methods_may_take_parameters_and_emit_to_several_outputs(self):
        @dataclass
        class Limits:
            step: int

        @weir.keyed(outputs={"texts": str, "limits": Limits})
        @dataclass(slots=True, kw_only=True)
        class Sums:
            total: int = 0

            def on_row(self, row: str, ctx, limits: Limits):
                self.total += limits.step
                return row

            def on_close(self, ctx, limits: Limits) -> Iterator[Limits]:
                yield from (limits, Limits(self.total))

        child = start(Sums, "fixed", json.dumps({"step": 2}))
        outcome = run(child, [*row_events(2), (CLOSE, 0)], "xy", window=(0, 1))
        self.assertEqual(records(outcome), [(0, "x"), (1, "y")])
        self.assertEqual(records(outcome, 1), [(2, 2), (2, 4)])

    def test_init_refuses_methods_that_do_not_suit_the_windows(self):
        def on_row(self, row: str, ctx) -> None: ...
        def method(self, other) -> None: ...

        def begin(windows, *names):
            methods = dict.fromkeys(names, method) | {"on_row": on_row}
            return start(weir.keyed(make_dataclass("State", [], namespace=methods)), windows)

        for arguments, fix in [
            (("none", "on_close"), "`on_close` would never run"),
            (("fixed", "on_timer"), "`on_timer` would never run"),
            (("sessions", "on_timer", "merge"), "`on_timer` would never run"),
            (("sessions", "on_close"), "needs the method `merge"),
        ]:
            with self.subTest(arguments), self.assertRaisesRegex(Mistake, fix):
                begin(*arguments)
        both = [begin(it, "on_close", "on_timer", "merge") for it in ("none", "fixed", "sessions")]
        self.assertEqual([it.has_timers for it in [*both, begin("none")]], [True] + [False] * 3)

    def test_each_mistake_names_its_fix(self):
        def on_row(self, row: str, ctx) -> None: ...
        def untyped(self, row, ctx) -> None: ...
        def silent(self, ctx): ...
        def texts(self, row: str, ctx, parameters: dict[str, int]) -> str: ...
        def binary(self, ctx) -> bytes: ...
        def other(self, ctx, parameters: dict[str, str]) -> None: ...
        async def waiting(self, ctx) -> None: ...

        def state(fields=(), frozen=False, **methods):
            methods = {"on_row": on_row} | methods
            return make_dataclass("State", fields, namespace=methods, frozen=frozen)

        for record, fix in [
            (type("State", (), {}), "put `@dataclass` below"),
            (state([("count", int)]), "field `count` needs a default"),
            (state([("count", int, None)]), "default does not fit the state's field `count`"),
            (state([("count", int, field(default=0, init=False))]), "cannot have `init=False`"),
            (state([("seen", set[int], None)]), "`set[int]` is no field type"),
            (state(frozen=True), "remove `frozen=True`"),
            (state(__post_init__=silent), "use `field(default_factory=...)`"),
            (state(on_row=None), "needs the method `on_row("),
            (state(on_row=silent), "takes (self, row, ctx)"),
            (state(on_row=untyped), "`row` of `untyped` needs a type"),
            (state(on_close=silent), "say what `silent` emits"),
            (state(on_timer=waiting), "`on_timer` cannot be `async`"),
            (state(merge=on_row), "takes (self, other)"),
            (state(on_row=texts, on_close=binary), "as in `@weir.keyed(outputs="),
            (state(on_row=texts, on_close=other), "the parameters as one type"),
        ]:
            with self.subTest(fix):
                with self.assertRaises(Mistake) as caught:
                    start(weir.keyed(record))
                self.assertIn(fix, str(caught.exception))


class Natively(unittest.TestCase):
    def test_a_window_needs_no_sandbox(self):
        visits, ctx = HTTPVisitTrail(), weir.Context("ada", start=at(0), end=at(9))
        visits.on_row("x", ctx)
        self.assertEqual(visits.on_close(ctx), Total("ada", at(0), at(9), ">x"))
        with self.assertRaisesRegex(weir.Refuse, "cannot be used with windows"):
            ctx.clear()

    def test_a_context_shows_what_was_set(self):
        ctx = weir.Context("ada", at(3))
        Script().on_row("ctx.set_timer(ctx.end + timedelta(microseconds=1))", ctx)
        self.assertEqual((ctx.timer, ctx.cleared), (at(4), False))
        ctx.clear()
        self.assertEqual((ctx.timer, ctx.cleared), (None, True))

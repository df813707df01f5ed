"""What only a Python child can get wrong, or make use of."""

import functools
import inspect
import unittest
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal

from support import first_column, reasons, run

import weir
from weir_runtime.problems import LeftOut, Mistake


@dataclass
class Count:
    value: int


@dataclass
class Line:
    price: Decimal
    weight: float = 0.0


@dataclass
class Order:
    lines: list[Line]


def texts(*values):
    return "string", list(values)


class Reasons(unittest.TestCase):
    def test_an_exception_has_the_line_and_not_the_payload(self):
        line = inspect.currentframe().f_lineno + 4

        @weir.child
        def counts(message: str) -> Count:
            return Count(int(message))

        outcome = run(counts, message=texts("1", "it's\nsecret", "x" * 999))
        cause = "ValueError: invalid literal for int() with base 10:"
        self.assertEqual(first_column(outcome), [1])
        self.assertEqual(
            reasons(outcome),
            {
                1: f'{cause} "<message>" (test_rows.py:{line})',
                2: f"{cause} '<message> (test_rows.py:{line})",
            },
        )

    def test_the_strings_of_a_document_are_masked(self):
        @weir.child
        def names(message: weir.Json) -> str:
            return {}[message["card"]]

        outcome = run(names, message=texts('{"card": "4111-1111"}'))
        self.assertRegex(reasons(outcome)[0], r"^KeyError: '<message>' \(")

    def test_a_module_that_was_left_out_aborts(self):
        @weir.child
        def late(message: str) -> str:
            raise LeftOut("no `gzip`")

        with self.assertRaisesRegex(weir.Abort, r"no `gzip` \(test_rows.py:"):
            run(late, message=texts("a"))


class Records(unittest.TestCase):
    def test_a_value_of_the_wrong_type_refuses_its_row_alone(self):
        @weir.child
        def counts(message: weir.Json) -> Count:
            return Count(message)

        outcome = run(counts, message=texts("1", "true", "null", "1.0"))
        self.assertEqual(first_column(outcome), [1])
        self.assertEqual(
            list(reasons(outcome).values()),
            [f"field `value`: expected int, and got {it}" for it in ("bool", "NoneType", "float")],
        )

    def test_a_time_needs_a_zone(self):
        @dataclass
        class Time:
            at: datetime

        @weir.child
        def times(message: str) -> Time:
            return Time(datetime.fromisoformat(message))

        outcome = run(times, message=texts("1970-01-01T01:00:01+01:00", "1970-01-01"))
        self.assertEqual(first_column(outcome), [1_000_000])
        self.assertIn("no time zone", reasons(outcome)[1])

    def test_a_record_may_change_after_it_is_emitted(self):
        @weir.child
        def growing(message: str) -> Iterator[weir.Json]:
            seen = []
            for letter in message:
                seen.append(letter)
                yield seen

        outcome = run(growing, message=texts("ab"))
        self.assertEqual(first_column(outcome), [b'["a"]', b'["a","b"]'])

    def test_a_list_is_one_document_only_where_it_says_json(self):
        @weir.child
        def one(message: str) -> weir.Json[list[str]]:
            return message.split()

        @weir.child
        def many(message: str) -> list[str]:
            return message.split()

        self.assertEqual(first_column(run(one, message=texts("a b"))), [b'["a","b"]'])
        self.assertEqual(first_column(run(many, message=texts("a b"))), ["a", "b"])

    def test_to_chooses_between_outputs_of_one_type(self):
        @weir.child(outputs={"left": str, "right": str})
        def sides(message: str) -> weir.To | str:
            return weir.To(message, "x") if message else "x"

        outcome = run(sides, message=texts("right", "", "up"))
        self.assertEqual([it.origins for it in outcome.outputs], [[], [0]])
        self.assertIn("choose one with `weir.To", reasons(outcome)[1])
        self.assertIn("which are `left`, `right`", reasons(outcome)[2])

    def test_a_decorator_above_the_mark_still_runs(self):
        @weir.child
        def inner(message: str) -> str:
            return message

        outer = functools.wraps(inner)(lambda message: inner(message).upper())
        self.assertEqual(first_column(run(outer, message=texts("a"))), ["A"])


class Documents(unittest.TestCase):
    def test_a_document_fills_a_dataclass_and_keeps_its_digits(self):
        @weir.child
        def prices(order: weir.Json[Order]) -> list[str]:
            return [f"{it.price} {it.weight}" for it in order.lines]

        good = '{"lines": [{"price": 12345678901234567.10, "weight": 1.50}]}'
        outcome = run(prices, message=texts(good, '{"lines": [{"price": []}]}'))
        self.assertEqual(first_column(outcome), ["12345678901234567.10 1.5"])
        self.assertEqual(
            reasons(outcome),
            {1: "field `message`: at `lines[0].price`: expected a decimal number"},
        )

    def test_parameters_may_check_themselves(self):
        @dataclass
        class Limits:
            most: int

            def __post_init__(self):
                if self.most < 0:
                    raise ValueError("`most` is negative")

        @weir.child
        def limited(message: str, limits: Limits) -> str:
            return message

        with self.assertRaisesRegex(Mistake, r"`most` is negative \(test_rows.py:"):
            run(limited, '{"most": -1}', message=texts("a"))

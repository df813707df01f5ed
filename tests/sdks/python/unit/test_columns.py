"""Working by column gives what working value by value would."""

import enum
import random
import unittest
from collections.abc import Iterator
from dataclasses import dataclass, field, make_dataclass
from datetime import UTC, datetime, timedelta, timezone

from support import first_column, reasons, run

import weir
from weir_runtime.fields import row_of
from weir_runtime.values import read_timestamp, read_timestamps


class Level(enum.IntEnum):
    LOW = 1


class Wide(str):
    def __len__(self):
        return 99


USUAL = {
    bool: [True, False],
    int: [0, -1, 2**63 - 1, -(2**63)],
    float: [0.5, float("inf")],
    str: ["", "plain", "Åse", "\0"],
    bytes: [b"", b"\xff"],
    datetime: [datetime.min.replace(tzinfo=UTC), datetime.now(timezone(timedelta(hours=2)))],
}
ODD = [None, True, 1, 1.0, "1", b"1", 2**63, -(2**63) - 1, 10**400, Level.LOW, Wide("a"), "\ud800"]
ODD += [datetime(2025, 1, 31)]


@dataclass
class Place:
    at: int


def places(count):
    return "integer", list(range(count))


def emit_each(record, values):
    @weir.child
    def each(place: Place) -> record:
        return record(values[place.at])

    return run(each, at=places(len(values)))


class Checks(unittest.TestCase):
    def test_a_column_is_checked_as_each_of_its_values_is(self):
        draw = random.Random(1)
        for _ in range(500):
            kind = draw.choice(list(USUAL))
            record = make_dataclass("Record", [("value", draw.choice([kind, kind | None]))])
            values = draw.choices(USUAL[kind], k=4) + draw.choices(ODD, k=draw.randrange(3))
            draw.shuffle(values)

            stored, refused = [], {}
            for row, value in enumerate(values):
                try:
                    stored.append(row_of(record, for_input=False).fields[0].store(value))
                except weir.Refuse as refusal:
                    refused[row] = str(refusal)

            outcome = emit_each(record, values)
            found = first_column(outcome)
            self.assertEqual((found, reasons(outcome)), (stored, refused), ascii(values))
            self.assertEqual(list(map(type, found)), list(map(type, stored)), ascii(values))

    def test_a_column_of_timestamps_is_read_exactly(self):
        draw, limit = random.Random(1), 2**32 * 10**6
        times = [0, limit - 1, *(draw.randrange(limit // 2, limit) for _ in range(10_000))]
        for column in (times, draw.choices(times[:9], k=99)):
            self.assertEqual(read_timestamps(column), list(map(read_timestamp, column)))
        self.assertEqual([read_timestamps([0, it]) for it in (-1, limit)], [None, None])

    def test_a_subclass_of_str_cannot_change_the_offsets(self):
        outcome = emit_each(make_dataclass("Record", [("value", str)]), [Wide("a")])
        self.assertEqual(list(map(len, first_column(outcome))), [1])


class GeneratedCode(unittest.TestCase):
    def test_one_record_may_be_returned_again_and_again(self):
        total = Place(0)

        @weir.child
        def sums(place: Place) -> Place:
            total.at += place.at
            return total

        self.assertEqual(first_column(run(sums, at=places(4))), [0, 1, 3, 6])

    def test_a_row_is_made_just_before_its_call(self):
        events = []

        @dataclass
        class Noted(Place):
            def __post_init__(self):
                events.append(f"make {self.at}")
                if self.at == 1:
                    raise StopIteration

        @weir.child
        def notes(place: Noted) -> Iterator[Place]:
            yield Place(place.at)
            events.append(f"call {place.at}")

        outcome = run(notes, at=places(3))
        self.assertEqual(events, ["make 0", "call 0", "make 1", "make 2", "call 2"])
        self.assertEqual((first_column(outcome), list(reasons(outcome))), ([0, 2], [1]))

    def test_a_record_that_fails_midway_leaves_no_values(self):
        @dataclass
        class Record:
            at: int
            extra: weir.Json

        @weir.child
        def records(place: Place) -> Record:
            record = Record(place.at, {1} if place.at == 0 else [])
            if place.at == 1:
                del record.extra
            return record

        outcome = run(records, at=places(3))
        self.assertEqual([it for _, it in outcome.outputs[0].columns], [[2], [b"[]"]])
        self.assertEqual(list(reasons(outcome)), [0, 1])

    def test_fields_may_be_keyword_only_and_have_any_name(self):
        @dataclass
        class Row:
            record: int = field(kw_only=True)
            place: int

        @weir.child
        def copies(row: Row) -> Row:
            return row

        outcome = run(copies, place=("integer", [1]), record=("integer", [2]))
        self.assertEqual([it for _, it in outcome.outputs[0].columns], [[2], [1]])

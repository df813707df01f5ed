"""Runs a child natively, as the component would."""

from pathlib import Path

from weir_runtime.input import Stored
from weir_runtime.plan import Plan
from weir_runtime.runner import Runner
from weir_runtime.signature import signature_of

ROOT = f"{Path(__file__).parent}/"


def run(child, parameters="{}", **columns):
    """Each column is a field type and its stored values."""
    fields = [(name, kind) for name, (kind, _) in columns.items()]
    runner = Runner(Plan(signature_of(child)), ROOT, parameters, fields)
    given = [values for _, values in columns.values()]
    wanted = [given[at] for at in runner.input.columns]
    return runner.transform([Stored(it, None in it) for it in wanted])


def first_column(outcome, output=0):
    return list(outcome.outputs[output].columns[0][1])


def reasons(outcome):
    return {row: str(signal) for row, signal in outcome.refused.items()}

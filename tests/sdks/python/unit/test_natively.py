"""An author's own unit test needs no sandbox."""

import unittest

import weir


@weir.child(batch=True)
def shouts(messages: list[str], out: weir.Emitter[str]) -> None:
    for row, message in enumerate(messages):
        out.emit(row, message.upper())
        if not message:
            out.refuse(row, "it is empty")
            out.stop("enough")
    out.aggregate(str(len(messages)))


class Natively(unittest.TestCase):
    def test_an_emitter_keeps_what_was_not_taken_back(self):
        out = weir.Emitter()
        shouts(["a", ""], out)
        self.assertEqual(out.records, ["A", "2"])
        self.assertEqual(str(out.refused[1]), "it is empty")
        self.assertEqual(out.stopped, "enough")

"""The build empties one function of a component, and changes nothing else."""

import unittest

from builder import BuildError, gil

# No locals, `i32.const 0` and `drop` often enough for a size of two bytes, and `end`.
BODY = b"\0" + b"\x41\0\x1a" * 50 + b"\x0b"
EMPTY = b"\0" + b"\x01" * 150 + b"\x0b"


def sized(content):
    more, low = divmod(len(content), 128)
    return bytes([low + 128, more] if more else [low]) + content


def section(kind, items):
    return bytes([kind]) + sized(bytes([len(items)]) + b"".join(items))


def module(name, second_body):
    """Imports a memory, a table, a global and a function, and exports its second own function."""
    kinds = [b"\2\0\x80\1", b"\1\x70\1\1\2", b"\3\x7f\1", b"\0\0"]
    imports = section(2, [sized(b"env") + sized(b"it") + it for it in kinds])
    exports = section(7, [sized(b"other") + b"\0\1", sized(name) + b"\0\2"])
    return b"\0asm\1\0\0\0" + imports + exports + section(10, [sized(BODY), sized(second_body)])


def component(*modules):
    return bytearray(b"\0asm\x0d\0\1\0" + b"".join(b"\1" + sized(it) for it in modules))


class Lock(unittest.TestCase):
    def test_only_the_release_is_emptied(self):
        others = [b"\0asm\1\0\0\0", module(b"PyGILState_Ensure", BODY)]
        built = component(*others, module(b"PyGILState_Release", BODY))
        gil.never_release(built)
        self.assertEqual(built, component(*others, module(b"PyGILState_Release", EMPTY)))

    def test_a_component_without_it_fails_the_build(self):
        with self.assertRaisesRegex(BuildError, "without `PyGILState_Release`"):
            gil.never_release(component(module(b"PyGILState_Ensure", BODY)))

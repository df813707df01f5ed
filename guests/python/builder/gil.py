"""Makes a built component keep Python's global interpreter lock once it has it.

componentize-py takes and releases the lock twice for each number in a list that crosses the
boundary. A child has one thread, so nothing ever waits for the lock.
"""

from collections.abc import Iterator

from . import BuildError

_RELEASE = b"PyGILState_Release"

# From WebAssembly's binary format.
_PREAMBLE_BYTES = 8
_CORE_MODULE, _IMPORTS, _EXPORTS, _CODE = 1, 2, 7, 10
_FUNCTION, _TABLE, _MEMORY = 0, 1, 2
_NO_LOCALS, _NOP, _END = b"\x00", b"\x01", b"\x0b"


class _Reader:
    def __init__(self, data: memoryview) -> None:
        self.rest = data

    def take(self, count: int) -> memoryview:
        taken, self.rest = self.rest[:count], self.rest[count:]
        return taken

    def number(self) -> int:
        """Reads an unsigned LEB128."""
        byte = self.take(1)[0]
        return byte if byte < 0x80 else byte - 0x80 + (self.number() << 7)

    def sized(self) -> memoryview:
        return self.take(self.number())


def never_release(component: bytearray) -> None:
    """Empties the function that releases the lock. Its size stays, so nothing else moves."""
    for kind, module in _sections(memoryview(component)):
        if kind == _CORE_MODULE and (body := _exported_body(module, _RELEASE)):
            body[:] = _NO_LOCALS + _NOP * (len(body) - 2) + _END
            return
    raise BuildError(f"componentize-py built a component without `{_RELEASE.decode()}`")


def _sections(binary: memoryview) -> Iterator[tuple[int, memoryview]]:
    reader = _Reader(binary[_PREAMBLE_BYTES:])
    while reader.rest:
        yield reader.number(), reader.sized()


def _exported_body(module: memoryview, name: bytes) -> memoryview | None:
    sections = {kind: _Reader(content) for kind, content in _sections(module)}
    if not sections.keys() >= {_IMPORTS, _EXPORTS, _CODE}:
        return None
    exports, code = sections[_EXPORTS], sections[_CODE]
    for _ in range(exports.number()):
        exported, kind, index = exports.sized(), exports.number(), exports.number()
        if exported == name and kind == _FUNCTION:
            bodies = [code.sized() for _ in range(code.number())]
            return bodies[index - _imported_functions(sections[_IMPORTS])]
    return None


def _imported_functions(imports: _Reader) -> int:
    """They come first in the numbering of a module's functions."""
    count = 0
    for _ in range(imports.number()):
        _module, _name, kind = imports.sized(), imports.sized(), imports.number()
        if kind == _FUNCTION:
            count += 1
            imports.number()
            continue
        if kind == _TABLE:
            imports.number()
        # A table or a memory has a minimum and perhaps a maximum. A global has two bytes.
        flags, _ = imports.number(), imports.number()
        if kind in (_TABLE, _MEMORY) and flags & 1:
            imports.number()
    return count

from work import convert

import weir


@weir.child
def readings(reading: weir.Json) -> weir.Json | None:
    return convert(reading)

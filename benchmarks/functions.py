"""The user's code that shardwright and each peer run."""

FLOATS = [f"f{i}" for i in range(10)]
INTEGERS = [f"i{i}" for i in range(10)]
ROWS_A_CALL = 5000


def row(index):
    """A dict of 20 scalars."""
    record = {name: index * 0.25 + column for column, name in enumerate(FLOATS)}
    record.update({name: index * column for column, name in enumerate(INTEGERS)})
    return record


def rows(start, stop):
    for index in range(start, stop):
        yield row(index)


def row_of(record):
    return row(int(record["id"]))


def rows_of(record):
    return rows(int(record["start"]), int(record["stop"]))


def calls(count):
    return [{"start": start, "stop": min(count, start + ROWS_A_CALL)} for start in range(0, count, ROWS_A_CALL)]


def collatz(record):
    """Some tens of microseconds of plain Python."""
    number, steps = int(record["id"]) + 1, 0
    for _ in range(300):
        number, steps = (number // 2 if number % 2 == 0 else 3 * number + 1), steps + (number != 1)
    return {"id": record["id"], "steps": steps}

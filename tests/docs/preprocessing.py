from support import assert_same, from_dicts


def set_up(run):
    items = ["tea", "tea", "jam", "oats"]
    clicks = [{"item": items[i % 4], "history": items[: i % 4], "price": i / 2, "clicked": i % 2} for i in range(60)]
    from_dicts(clicks[:50], "clicks")
    from_dicts(clicks[50:], "clicks", split="val")


def check(run):
    names = run.names
    assert (names["rows"], names["items"]) == (5, [None, None, "tea", "jam", "oats"])
    assert (names["x"]["item"].tolist(), names["x"]["history"].tolist()) == ([2], [[3, 1, 0]])
    assert next(names["held_out"].numpy())["item"].tolist() == [2, 2, 3, 4]
    assert_same(next(names["later"].numpy())[0]["price"], next(names["val"].numpy())[0]["price"])

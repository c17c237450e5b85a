import shardwright as sw
from helpers import column, noise, put


def set_up(run):
    trips = (f"{i / 4},{i / 8 if i % 3 else ''},{('card', 'cash')[i % 2]}\n" for i in range(100))
    put("trips.csv", "fare,tip,payment\n" + "".join(trips))
    faces = (
        f"{i},{' '.join(map(str, noise(48 * 48, seed=i)))},{('Training', 'PublicTest')[i % 2]}\n" for i in range(4)
    )
    put("faces.csv", "emotion,pixels,Usage\n" + "".join(faces))


def check(run):
    assert sw.open("trips").splits == {"train": 90, "val": 10}
    assert (sw.open("faces", "PublicTest")[0]["pixels"] == noise(48, 48, 1, seed=1)).all()
    assert column(sw.open("clicks"), "user") == list(range(100))
    assert sw.open("visits").splits == {"train": 90, "val": 10}

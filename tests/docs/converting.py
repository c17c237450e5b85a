import shardwright as sw
from support import column, noise, put


def set_up(run):
    trips = (f"{i / 4},{i / 8 if i % 3 else ''},{('card', 'cash')[i % 2]}\n" for i in range(100))
    put("trips.csv", "fare,tip,payment\n" + "".join(trips))
    faces = (
        f"{i},{' '.join(map(str, noise(48 * 48, seed=i)))},{('Training', 'PublicTest')[i % 2]}\n" for i in range(4)
    )
    put("faces.csv", "emotion,pixels,Usage\n" + "".join(faces))
    put("train.csv", "rooms,price\n" + "".join(f"{i % 5},{i}\n" for i in range(20)))
    put("test.csv", "rooms,price\n3,20\n")
    put("visits.csv", "patient_id,pulse\n" + "".join(f"p{i % 20},{i}\n" for i in range(60)))
    put("sales.csv", "day,sold\n" + "".join(f"{2021 + i // 12}-{i % 12 + 1:02}-01,{i}\n" for i in range(15)))


def check(run):
    assert sw.open("trips").splits == {"train": 90, "val": 10}
    assert sw.open("houses").splits == {"train": 18, "val": 2, "test": 1}
    assert set(column(sw.open("patients", "train"), "patient_id")).isdisjoint(
        column(sw.open("patients", "val"), "patient_id")
    )
    assert column(sw.open("by_share", "val"), "sold") == column(sw.open("by_date", "test"), "sold") == [12, 13, 14]
    assert (sw.open("faces", "PublicTest")[0]["pixels"] == noise(48, 48, 1, seed=1)).all()
    assert column(sw.open("clicks"), "user") == list(range(100))
    assert sw.open("visits").splits == {"train": 90, "val": 10}

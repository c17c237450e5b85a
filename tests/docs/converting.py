from pathlib import Path

import shardwright as sw
from support import column, image_bytes, noise, put, save_image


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
    put("new_visits.csv", "patient_id,pulse\n" + "".join(f"p{i},{i + 60}\n" for i in range(25)))
    put("sales.csv", "day,sold\n" + "".join(f"{2021 + i // 12}-{i % 12 + 1:02}-01,{i}\n" for i in range(15)))
    for i in range(6):
        save_image(f"scraped/{('cat', 'dog')[i % 2]}/{i}.jpg", noise(8, 8, 3, seed=i))
    put("scraped/cat/broken.jpg", image_bytes(noise(64, 64, 3), "JPEG")[:900])


def check(run):
    assert sw.open("trips").splits == {"train": 90, "val": 10}
    assert column(sw.open("again", "val"), "fare") == column(sw.open("trips", "val"), "fare")
    assert sw.open("houses").splits == {"train": 18, "val": 2, "test": 1}
    in_train, in_val = (column(sw.open("patients", split), "patient_id") for split in ("train", "val"))
    assert set(in_train).isdisjoint(in_val)
    assert len(in_train + in_val) == 60 + 25
    assert column(sw.open("by_share", "val"), "sold") == column(sw.open("by_date", "test"), "sold") == [12, 13, 14]
    assert sw.open("kept").splits == {"train": 6}
    assert "broken.jpg" in next(Path("kept/rejects").iterdir()).read_text()
    assert (sw.open("faces", "PublicTest")[0]["pixels"] == noise(48, 48, 1, seed=1)).all()
    assert sw.open("checked").schema["fare"].dtype == "float64"

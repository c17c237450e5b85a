import shardwright as sw
from support import convert, put


def trips(count):
    return "fare,payment\n" + "".join(f"{i / 2},{('cash', 'card')[i % 2]}\n" for i in range(count))


def set_up(run):
    convert(sw.Table(put("trips.csv", trips(20))), "trips")
    put("new.csv", trips(6))


def check(run):
    assert sw.open("new").schema["fare"].dtype == sw.open("trips").schema["fare"].dtype

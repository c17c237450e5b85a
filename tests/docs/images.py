import lmdb

import shardwright as sw
from support import image_bytes, noise, put
from support.image_sets import make


def set_up(run):
    make("pets/{cat,dog}/1.png omniglot/{Greek,Latin}/character0{1,2}/1.png captioned/1.png", ".")
    make("bottle/{train/good,test/good,test/bent,ground_truth/bent}/0.png", ".")
    make("{blur,sharp,photos,masks,both}/{a,b}.png set/1_{LR,HR}.png", ".")
    put("labels.csv", "file,label\na.png,cat\nb.png,dog\n")
    put("traits.csv", "file,furry,weight\na.png,1,7.5\nb.png,0,3\n")
    put("tags.csv", "file,tags\na.png,haze road\nb.png,road\n")
    put("captioned/1.txt", "A cat")
    put("train.txt", "a.png 0\n")
    put("val.txt", "b.png 1\n")
    with lmdb.open("train_lmdb") as environment, environment.begin(write=True) as transaction:
        transaction.put(b"1", image_bytes(noise(4, 4, 3)))


def check(run):
    assert sw.open("letters").schema["label"].classes[0] == "Greek/character01"
    assert sw.open("tagged").schema["label"].classes == ("haze", "road")
    assert sw.open("captions")[0]["text"] == "A cat"
    assert len(sw.open("listed", "val")) == 1

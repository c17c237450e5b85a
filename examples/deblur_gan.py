"""A small deblurring GAN on {"blur", "sharp"} batches under MirroredStrategy: `deblur_gan.py FOLDER`."""

import sys
from pathlib import Path

import keras
import tensorflow as tf
from devices import mirrored_strategy
from PIL import Image, ImageFilter
from sklearn.datasets import load_sample_images

import shardwright as sw
from shardwright.transforms import Normalize, RandomCrop, RandomFlip

strategy, folder, BATCH = mirrored_strategy(), Path(sys.argv[1]), 16

for number, photo in enumerate(map(Image.fromarray, load_sample_images().images)):
    for name, image in {"sharp": photo, "blur": photo.filter(ImageFilter.GaussianBlur(0.8))}.items():
        (folder / name).mkdir(parents=True, exist_ok=True)
        for left in range(0, 576, 96):  # Tiles of differing sizes, as real photos have.
            image.crop((left, 150, left + 64 + 8 * number, 250)).save(folder / name / f"{number}-{left}.png")
sw.convert(sw.ImagePairs({"blur": folder / "blur", "sharp": folder / "sharp"}), folder / "shards", overwrite=True)
reader = sw.Reader(
    folder / "shards", batch_size=BATCH, training=True, transforms=[RandomCrop(32), RandomFlip(), Normalize(-1, 1)]
)

keras.utils.set_random_seed(0)
with strategy.scope():
    conv, image = keras.layers.Conv2D, keras.Input((32, 32, 3))
    detail = conv(3, 3, padding="same", kernel_initializer="zeros")(
        conv(16, 3, padding="same", activation="tanh")(image)
    )
    generator = keras.Model(image, image + detail)
    critic = keras.Model(image, conv(1, 4, 2)(conv(16, 4, 2, activation="leaky_relu")(image)))
    optimizers = {generator: keras.optimizers.Adam(0.01), critic: keras.optimizers.Adam(0.001)}


def replica_step(batch):
    def mean(values):
        return tf.nn.compute_average_loss(tf.reduce_mean(values, [1, 2, 3]), global_batch_size=BATCH)

    with tf.GradientTape(persistent=True) as tape:
        restored = generator(batch["blur"])
        error = mean(tf.square(restored - batch["sharp"]))
        losses = {
            generator: error + 0.001 * mean(tf.nn.softplus(-critic(restored))),
            critic: mean(tf.nn.softplus(critic(restored)) + tf.nn.softplus(-critic(batch["sharp"]))),
        }
    for model, loss in losses.items():
        optimizers[model].apply_gradients(
            zip(tape.gradient(loss, model.trainable_weights), model.trainable_weights, strict=True)
        )
    return tf.stack([error, mean(tf.square(batch["blur"] - batch["sharp"]))])


step = tf.function(lambda batches: strategy.reduce("sum", strategy.run(replica_step, (next(batches),)), None))
batches = iter(reader.distribute(strategy))
restored_error, blurred_error = sum([step(batches) for _ in range(200)][-20:])
print(f"Share of the blur's error that the generator removes: {1 - restored_error / blurred_error:.3f}")

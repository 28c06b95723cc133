"""Writes the files beside it with Keras 2: `pip install tf_keras`, then run it."""

import os
from pathlib import Path

os.environ["TF_USE_LEGACY_KERAS"] = "1"

import numpy as np
import tensorflow as tf
import tf_keras as keras
from tf_keras import layers

keras.utils.set_random_seed(0)
x = keras.Input((5, 3), name="x")
shared = keras.Sequential(
    [
        layers.SeparableConv1D(3, 3, padding="same", input_shape=(5, 3)),
        layers.BatchNormalization(beta_initializer="normal", trainable=False),
        layers.Dense(3, activation="hard_sigmoid"),
    ]
)
y = shared(shared(x) * 2 + x)
_, *state = layers.LSTM(3, recurrent_activation="hard_sigmoid", return_state=True)(y)
y = layers.LSTM(3, return_sequences=True)(y, initial_state=state)
y = tf.concat([layers.MultiHeadAttention(1, 2)(y, x)[:, 1:], 1 - y], axis=1)
model = keras.Model(x, layers.Dense(2, name="y")(y))

folder, feed = Path(__file__).parent, np.random.default_rng(0).random((2, 5, 3), np.float32)
model.save(folder / "model.h5")
model.save(folder / "model.keras")
np.savez(folder / "values.npz", x=feed, y=model(feed))

"""Models whose source is TensorFlow. Each function returns a Keras model and an input for it."""

import subprocess
import sys

import keras
import numpy as np
import onnx
import tensorflow as tf
from keras import layers, ops


def convert(model, x, folder):
    """Write the SavedModel, and return tf2onnx's conversion of it."""
    signature = [tf.TensorSpec((None, *x.shape[1:]), name="x")]

    def forward(x):
        y = model(x, training=False)
        return y if isinstance(y, dict) else {"y": y}

    holder = tf.Module()
    holder.weights = [weight.value for weight in model.weights]
    holder.serve = tf.function(forward, signature, autograph=False)
    tf.saved_model.save(holder, str(folder / "saved_model"), holder.serve)
    command = "-m tf2onnx.convert --opset 17 --saved-model saved_model --output unfinished.onnx"
    subprocess.run([sys.executable, *command.split()], cwd=folder, check=True)
    return onnx.load(folder / "unfinished.onnx"), {"x": x}


def _calibrated(model, brightness=1.0):
    """Fit the batch norms to random images. Else a deep network's output ignores its input."""
    rng = np.random.default_rng(0)
    for norm in (layer for layer in model.layers if isinstance(layer, layers.BatchNormalization)):
        norm.momentum = 0.0
        for weight in (norm.gamma, norm.beta):
            weight.assign(rng.uniform(0.4, 0.8, weight.shape))
    images = brightness * rng.random((5, *model.input_shape[1:]), np.float32)
    model(images[:4], training=True)
    return model, images[4:]


def resnet50():
    """Keras's ResNet-50 on 224 x 224 pixels."""
    return _calibrated(keras.applications.ResNet50(weights=None, classifier_activation=None))


def mobilenetv2():
    """Keras's MobileNetV2 on 224 x 224 pixels."""
    return _calibrated(keras.applications.MobileNetV2(weights=None, classifier_activation=None))


def efficientnetb0():
    """Keras's EfficientNet-B0 on 224 x 224 pixels."""
    model = keras.applications.EfficientNetB0(weights=None, classifier_activation=None)
    return _calibrated(model, brightness=255.0)


def lstm():
    """Two LSTM layers of 256 cells, over 100 steps of 128 features."""
    y = x = keras.Input((100, 128))
    for _ in range(2):
        y = layers.LSTM(256, return_sequences=True)(y)
    return keras.Model(x, y), _noise(x)


def chain():
    """Only elementwise work, on 208 x 208 x 64 values: an affine map, Mish, a residual, GELU."""
    x = keras.Input((208, 208, 64))
    gain, offset = np.linspace((0.5, 1.5), (1.5, 0.5), 64, dtype=np.float32).T
    y = _mish(x * gain + offset) + x
    inner = (y + y * y * y * 0.044715) * (2 / np.pi) ** 0.5
    return keras.Model(x, y * 0.5 * (ops.tanh(inner) + 1.0)), _noise(x)


def yolov4():
    """YOLOv4 on 416 x 416 pixels, for 80 classes, with its batch norms folded away."""
    image = keras.Input((416, 416, 3))
    x, features = _conv(image, 32, 3, _mish), []
    for width, repeats in ((64, 1), (128, 2), (256, 8), (512, 8), (1024, 4)):
        features.append(x := _cross_stage(x, width, repeats))
    x = _squeezes(x, 512, 3)
    pools = [layers.MaxPool2D(size, 1, "same")(x) for size in (13, 9, 5)]
    path = [_squeezes(ops.concatenate([*pools, x], -1), 512, 3)]
    for width, feature in ((256, features[3]), (128, features[2])):
        coarse = layers.UpSampling2D(interpolation="bilinear")(_conv(path[-1], width, 1))
        path.append(_squeezes(ops.concatenate([_conv(feature, width, 1), coarse], -1), width, 5))
    x = path.pop()
    outputs = {"small": _detect(x)}
    for name, width in (("medium", 256), ("large", 512)):
        x = _squeezes(ops.concatenate([_conv(x, width, 3, stride=2), path.pop()], -1), width, 5)
        outputs[name] = _detect(x)
    return keras.Model(image, outputs), _noise(image)


def _noise(x):
    return np.random.default_rng(0).standard_normal((1, *x.shape[1:]), np.float32)


def _mish(x):
    """Spelt out, as in the usual export of YOLOv4."""
    return x * ops.tanh(ops.log(ops.exp(x) + 1.0))


def _leaky(x):
    return ops.leaky_relu(x, 0.1)


def _conv(x, filters, size, activation=_leaky, stride=1, variance=1.8):
    if stride > 1:
        x = layers.ZeroPadding2D(((1, 0), (1, 0)))(x)
    start = {
        "kernel_initializer": keras.initializers.VarianceScaling(variance),
        "bias_initializer": "random_normal",
    }
    x = layers.Conv2D(filters, size, stride, "same" if stride == 1 else "valid", **start)(x)
    return activation(x) if activation else x


def _cross_stage(x, width, repeats):
    """One stage of CSPDarknet-53. The first keeps its full width on both branches."""
    branch = max(width // 2, 64)
    x = _conv(x, width, 3, _mish, stride=2)
    y = _conv(x, branch, 1, _mish)
    for _ in range(repeats):
        y += _conv(_conv(y, width // 2, 1, _mish), branch, 3, _mish, variance=0.3)
    both = [_conv(y, branch, 1, _mish), _conv(x, branch, 1, _mish)]
    return _conv(ops.concatenate(both, -1), width, 1, _mish)


def _squeezes(x, width, count):
    """Convolutions that alternate between 1 x 1, and 3 x 3 at twice the width."""
    for index in range(count):
        x = _conv(x, 2 * width, 3) if index % 2 else _conv(x, width, 1)
    return x


def _detect(x):
    x = _conv(_conv(x, 2 * x.shape[-1], 3), 3 * 85, 1, activation=None)
    x = layers.Reshape((*x.shape[1:3], 3, 85))(x)
    return ops.concatenate([x[..., :4], ops.sigmoid(x[..., 4:5]), ops.sigmoid(x[..., 5:])], -1)

"""Layers. "dynamic" is float data with 8-bit weights."""

import numpy as np

from ..tflite_kit import like, options, result
from .draw import REAL, case

PRODUCTS = f"{REAL} dynamic"


def _product(d, data_shape, weight_shape, axis, dtypes=PRODUCTS, bits=8):
    """The data, the weights, the bias and the result."""
    dtype = d.dtype(dtypes)
    x = d.tensor(dtype.replace("dynamic", "float32"), data_shape)
    if dtype == "dynamic":  # rows of very different sizes
        x.data *= (10.0 ** -np.arange(len(x.data))).reshape(-1, *[1] * (x.data.ndim - 1))
    w = d.weights(dtype, weight_shape, axis, bits)
    size = weight_shape[-1 if axis else 0]
    return x, w, d.bias(x, w, size), d.result(dtype.replace("dynamic", "float32"), -30, 30)


def _window(d, axes="HW", dilated=True):
    window = {f"stride{axis}": d.int(1, 3) for axis in axes} | {"padding": d.int(0, 1)}
    return window | {f"dilation{axis}Factor": d.int(1, 2) for axis in axes if dilated}


@case("FULLY_CONNECTED")
def _(d, kind):
    depth, keep = 4 * d.int(1, 4), d.flag()
    shape = (*d.shape(1, 3), depth) if keep or d.flag() else (d.int(1, 3), 2, depth // 4, 2)
    bits = d.pick(8, 8, 4) if d.dtype(PRODUCTS) in ("qint8", "dynamic") else 8
    x, w, bias, y = _product(d, shape, (2 * d.int(1, 3), depth), d.pick(None, 0), bits=bits)
    settings = options("FullyConnected", keepNumDims=keep, asymmetricQuantizeInputs=d.flag())
    settings.fusedActivationFunction = d.activation(*[4, 5] * (d.dtype(PRODUCTS) == "dynamic"))
    return [x, w, d.pick(bias, bias, None)], [y], settings


@case("BATCH_MATMUL")
def _(d, kind):
    # With two batch axes, LiteRT's dynamic-range kernel takes the scales of the wrong rows.
    (rows, depth, columns), batch = d.shape(3, 3), d.shape(0, 1 if d.seed % 3 == 2 else 2)
    flips = {"adjX": d.flag(), "adjY": d.flag()}
    left = (*batch, *(rows, depth)[:: -1 if flips["adjX"] else 1])
    right = (*d.pick(batch, batch[1:], ()), *(depth, columns)[:: -1 if flips["adjY"] else 1])
    x, w, _, y = _product(d, left, right, None, "float32 qint8 dynamic")
    w = d.tensor("qint8", right) if x.scale else w
    return [x, w], [y], options("BatchMatMul", **flips, asymmetricQuantizeInputs=d.flag())


@case("CONV_2D")
def _(d, kind):
    groups = d.pick(1, 1, 2) if d.dtype(PRODUCTS) != "quint8" else 1
    depth, bits = d.int(1, 3), d.pick(8, 4) if d.dtype(PRODUCTS) == "qint8" else 8
    image, kernel = (2, d.int(5, 8), d.int(5, 8), depth * groups), (d.int(1, 3), d.int(1, 3))
    axis = 0 if groups > 1 else d.pick(None, 0)
    *operands, y = _product(d, image, (2 * groups, *kernel, depth), axis, bits=bits)
    activation = d.activation(4, 5)
    return operands, [y], options("Conv2D", **_window(d), fusedActivationFunction=activation)


@case("DEPTHWISE_CONV_2D")
def _(d, kind):
    depth, times = d.int(2, 3), d.int(1, 2)
    image, kernel = (2, d.int(5, 8), d.int(5, 8), depth), (d.int(1, 3), d.int(1, 3))
    *operands, y = _product(d, image, (1, *kernel, depth * times), 3)
    settings = {"depthMultiplier": times, "fusedActivationFunction": d.activation(4)}
    return operands, [y], options("DepthwiseConv2D", **_window(d), **settings)


def _transposed_sizes(d, window, axes, kernel):
    """An image's sizes, and those that a convolution leaves of them."""
    sizes = np.array([d.int(5, 8) for _ in axes])
    strides = np.array([window[f"stride{axis}"] for axis in axes])
    dilations = np.array([window.get(f"dilation{axis}Factor", 1) for axis in axes])
    return sizes, -(-(sizes - window["padding"] * (np.array(kernel) - 1) * dilations) // strides)


@case("TRANSPOSE_CONV")
def _(d, kind):
    window, kernel = _window(d, dilated=False), (d.int(1, 4), d.int(1, 4))
    sizes, small = _transposed_sizes(d, window, "HW", kernel)
    x, w, bias, y = _product(d, (2, *small, 2), (3, *kernel, 2), 0)
    settings = options("TransposeConv", **window, fusedActivationFunction=d.activation())
    return [d.ints([2, *sizes, 3]), w, x, *[bias] * d.flag()], [y], settings


@case("CONV_3D CONV_3D_TRANSPOSE")
def _(d, kind):
    window, kernel = _window(d, "DHW"), [d.int(1, 3) for _ in range(3)]
    sizes, small = _transposed_sizes(d, window, "DHW", kernel)
    settings = options("Conv3D", **window, fusedActivationFunction=d.activation())
    if kind == "CONV_3D":
        *operands, y = _product(d, (1, *sizes, 2), (*kernel, 2, 3), 4, "float32")
        return operands, [y], settings
    x, w, bias, y = _product(d, (1, *small, 2), (*kernel, 2, 2), 4, "float32")
    return [d.ints([1, *sizes, 2]), w, x, bias], [y], settings


@case("AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D")
def _(d, kind):
    dtype = "float32" if kind == "L2_POOL_2D" else d.dtype(REAL)
    x = d.tensor(dtype, (d.int(1, 2), d.int(4, 8), d.int(4, 8), 3))
    window = _window(d, dilated=False) | {"filterHeight": d.int(1, 4), "filterWidth": d.int(1, 4)}
    return [x], [like(x)], options("Pool2D", **window, fusedActivationFunction=d.activation())


@case("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR")
def _(d, kind):
    dtypes = "float32 qint8 quint8" + " qint16" * kind.endswith("NEIGHBOR")
    x = d.tensor(d.dtype(dtypes), (d.int(1, 2), d.int(1, 30), d.int(1, 9), 2))
    mode = d.pick({}, {"alignCorners": True}, {"halfPixelCenters": True})
    settings = options(kind.title().replace("_", ""), **mode)
    return [x, d.ints([d.int(1, 70), d.int(1, 12)])], [like(x)], settings


@case("LOCAL_RESPONSE_NORMALIZATION")
def _(d, kind):
    numbers = {"radius": d.int(0, 5), "bias": d.pick(1.0, 2.0), "beta": d.pick(0.5, 0.75)}
    settings = options("LocalResponseNormalization", alpha=0.3, **numbers)
    return [d.tensor("float32", d.shape(4))], [result()], settings

"""Models written straight in ONNX, channels first, in the form that PyTorch exports.

Weights are seeded random numbers, scaled to keep activations near unit size.
"""

import math

import numpy as np
import onnx
from onnx import helper, numpy_helper


class Net:
    """`net.Relu(x)` adds a node and returns its output's name. Arrays become initializers."""

    def __init__(self):
        self.rng, self.nodes, self.weights = np.random.default_rng(0), [], []

    def __getattr__(self, op):
        def add(*inputs, outputs=1, **attrs):
            name = f"{op}_{len(self.nodes)}"
            results = [f"{name}_out{i}" for i in range(outputs)]
            self.nodes.append(
                helper.make_node(op, map(self.tensor, inputs), results, name, **attrs)
            )
            return results if outputs > 1 else results[0]

        return add

    def tensor(self, item):
        if isinstance(item, str):
            return item
        array = np.asarray(item)
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        self.weights.append(numpy_helper.from_array(array, f"weight_{len(self.weights)}"))
        return self.weights[-1].name

    def noise(self, *shape, scale=0.1):
        return self.rng.normal(0, scale, shape)

    def conv(self, x, channels, filters, kernel, stride=1, dilation=1, groups=1, gain=2.0):
        shape = (filters, channels // groups, *kernel)
        w = self.noise(*shape, scale=math.sqrt(gain / math.prod(shape[1:])))
        window = {
            "strides": [stride] * len(kernel),
            "dilations": [dilation] * len(kernel),
            "pads": [dilation * (size // 2) for size in kernel] * 2,
        }
        return self.Conv(x, w, self.noise(filters), kernel_shape=kernel, group=groups, **window)

    def linear(self, x, channels, filters):
        w = self.noise(channels, filters, scale=channels**-0.5)
        return self.Add(self.MatMul(x, w), self.noise(filters))

    def classify(self, x, channels, classes):
        w = self.noise(classes, channels, scale=channels**-0.5)
        return self.Gemm(self.Flatten(self.GlobalAveragePool(x)), w, self.noise(classes), transB=1)

    def finish(self, y, input_shape, output_shape):
        """The model, with any batch size, and inputs for a batch of one."""
        self.nodes.append(helper.make_node("Identity", [y], ["y"], "output"))
        x, y = (
            helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", *shape])
            for name, shape in {"x": input_shape, "y": output_shape}.items()
        )
        graph = helper.make_graph(self.nodes, "main", [x], [y], self.weights)
        model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)])
        return model, {"x": self.rng.standard_normal((1, *input_shape), np.float32)}


def unet():
    """A U-Net of four levels on 256 x 256 pixels, which upsamples by transposed convolutions."""
    net = Net()

    def double(x, channels, filters):
        x = net.Relu(net.conv(x, channels, filters, (3, 3)))
        return net.Relu(net.conv(x, filters, filters, (3, 3)))

    widths, skips = (32, 64, 128, 256), []
    x = double("x", 3, widths[0])
    for width in widths:
        skips.append(x)
        x = double(net.MaxPool(x, kernel_shape=(2, 2), strides=(2, 2)), width, 2 * width)
    for width in reversed(widths):
        w = net.noise(2 * width, width, 2, 2, scale=(2 * width) ** -0.5)
        x = net.ConvTranspose(x, w, net.noise(width), kernel_shape=(2, 2), strides=(2, 2))
        x = double(net.Concat(skips.pop(), x, axis=1), 2 * width, width)
    return net.finish(net.conv(x, widths[0], 2, (1, 1)), (3, 256, 256), (2, 256, 256))


def vit():
    """ViT-S/16 on 224 x 224 pixels: 12 layers, 6 heads, 197 tokens of width 384."""
    net, width, heads = Net(), 384, 6

    def norm(x):
        return net.LayerNormalization(x, 1 + net.noise(width), net.noise(width), epsilon=1e-6)

    def attend(x):
        qkv = net.Reshape(net.linear(x, width, 3 * width), [0, 0, 3, heads, -1])
        parts = net.Split(net.Transpose(qkv, perm=(2, 0, 3, 1, 4)), [1, 1, 1], outputs=3)
        q, k, v = (net.Squeeze(part, [0]) for part in parts)
        scores = net.MatMul(q, net.Transpose(k, perm=(0, 1, 3, 2)))
        x = net.MatMul(net.Softmax(net.Mul(scores, (width / heads) ** -0.5), axis=-1), v)
        x = net.Reshape(net.Transpose(x, perm=(0, 2, 1, 3)), [0, 0, width])
        return net.linear(x, width, width)

    def feed_forward(x):
        x = net.linear(x, width, 4 * width)
        x = net.Mul(net.Mul(x, net.Add(net.Erf(net.Div(x, math.sqrt(2))), 1.0)), 0.5)
        return net.linear(x, 4 * width, width)

    w = net.noise(width, 3, 16, 16, scale=768**-0.5)
    x = net.Conv("x", w, net.noise(width), kernel_shape=(16, 16), strides=(16, 16))
    x = net.Transpose(net.Reshape(x, [0, width, -1]), perm=(0, 2, 1))
    batch = net.Concat(net.Shape("x", end=1), [1, 1], axis=0)
    x = net.Concat(net.Expand(net.noise(1, 1, width), batch), x, axis=1)
    x = net.Add(x, net.noise(1, 197, width))
    for _ in range(12):
        x = net.Add(x, attend(norm(x)))
        x = net.Add(x, feed_forward(norm(x)))
    y = net.linear(net.Gather(norm(x), 0, axis=1), width, 1000)
    return net.finish(y, (3, 224, 224), (1000,))


def resnext50():
    """ResNeXt-50 (32 x 4d) on 224 x 224 pixels: its 3 x 3 convolutions have 32 groups."""
    net, channels = Net(), 64
    x = net.Relu(net.conv("x", 3, channels, (7, 7), stride=2))
    x = net.MaxPool(x, kernel_shape=(3, 3), strides=(2, 2), pads=[1] * 4)
    for width, blocks, first_stride in ((128, 3, 1), (256, 4, 2), (512, 6, 2), (1024, 3, 2)):
        for stride in (first_stride, *[1] * (blocks - 1)):
            y = net.Relu(net.conv(x, channels, width, (1, 1)))
            y = net.Relu(net.conv(y, width, width, (3, 3), stride, groups=32))
            y = net.conv(y, width, 2 * width, (1, 1), gain=0.3)
            if channels != 2 * width:
                x = net.conv(x, channels, 2 * width, (1, 1), stride, gain=1)
            x, channels = net.Relu(net.Add(y, x)), 2 * width
    return net.finish(net.classify(x, channels, 1000), (3, 224, 224), (1000,))


def conv1d():
    """A sound classifier on four seconds of 16 kHz audio, of dilated 1-D residual blocks."""
    net, channels = Net(), 32
    x = net.Relu(net.conv("x", 1, channels, (15,), stride=5))
    for width in (64, 128, 256, 384):
        x, channels = net.Relu(net.conv(x, channels, width, (7,), stride=3)), width
        for dilation in (1, 3, 9):
            y = net.Relu(net.conv(x, width, width, (3,), dilation=dilation))
            x = net.Relu(net.Add(x, net.conv(y, width, width, (3,), gain=0.3)))
    return net.finish(net.classify(x, channels, 50), (1, 64000), (50,))

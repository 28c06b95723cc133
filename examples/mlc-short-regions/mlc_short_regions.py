"""A fusion policy: regions of a few nodes.

A long chain of dependent arithmetic leaves a CPU's vector units waiting. Cutting it costs a store
and a load, which may be less. Whether it pays depends on the CPU and the tensor's size, so measure:

    pip install './examples/mlc-short-regions[test]'
    mlc bench model.onnx --pass 'short_regions{most=6}'
    pytest examples/mlc-short-regions
"""

import mlc

CACHE_KEY = "1"  # with one, mlc caches plans while this plugin is installed
TAKES_SIZES = True  # it reads no size, so one plan can serve them all


@mlc.fusion_policy(default=False)
def short_regions(node, region, *, most: int = 6):
    """A kernel's epilogue works on values in registers, so it may be as long as it likes."""
    is_epilogue = mlc.ELEMENTWISE not in region[0].op.traits
    return is_epilogue or len(region) < most


@mlc.hookimpl
def mlc_passes():
    return [short_regions]

"""What the kernels need to know of a CPU."""

from __future__ import annotations

import contextlib
import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from mlc import MlcError

# By the first feature that a CPU has: floats in a vector, and vector registers.
VECTOR_UNITS = {"avx512f": (16, 32), "avx": (8, 16), "neon": (4, 32), "": (4, 16)}
# What MLC_CPU may name, to generate code for less than the host can do.
LEVELS = {"avx512": "x86-64-v4", "avx2": "x86-64-v3", "sse4": "x86-64-v2", "sse2": "x86-64"}
LEVEL_FEATURES = {"avx512": "avx512f", "avx2": "avx2", "sse4": "sse4.2", "sse2": "sse2"}
# By the first feature that a CPU has: how it multiplies bytes, and in how many lanes.
DOTS = {
    **{"avx512vnni": ("vnni", 16), "avx512bw": ("pairs", 16), "avxvnni": ("vnni", 8)},
    **{"avx2": ("pairs", 8), "ssse3": ("pairs", 4), "i8mm": ("usdot", 4), "dotprod": ("sdot", 4)},
}
LEVEL_DOTS = {"avx512": "avx512bw", "avx2": "avx2", "sse4": "ssse3"}
# A prefetch at every step of a product costs these up to a quarter of its speed, at some depths.
SLOW_PREFETCHERS = ("znver1",)
# These widen 16-bit floats on other pipes than those that multiply.
FREE_WIDENERS = ("znver2", "znver3", "znver4", "znver5")


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str
    lanes: int
    registers: int
    l2: int = 512 << 10  # bytes for one core
    dot: tuple[str, int] = ("vnni", 0)  # in other lanes than its own, it is written in plain IR
    l3: int = 32 << 20  # bytes for the cores that share it
    prefetches_cheaply: bool = True
    widens_freely: bool = False

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86")

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @property
    def widens_halves(self) -> bool:
        """Whether one instruction turns float16 into float32."""
        return self.is_arm or "+f16c" in self.features or self.cpu in ("x86-64-v3", "x86-64-v4")


def host() -> Target:
    return _host(os.environ.get("MLC_CPU", ""))


@cache
def _host(level: str) -> Target:
    import llvmlite.binding as llvm

    triple, features = llvm.get_process_triple(), llvm.get_host_cpu_features()
    present = {"", *(name for name, has in features.items() if has)}
    if triple.startswith(("aarch64", "arm64")):
        present.add("neon")
    l2 = min(max(_cache_bytes(2) or Target.l2, 256 << 10), 2 << 20)
    l3 = _cache_bytes(3) or Target.l3
    if not level:
        lanes, registers = next(unit for name, unit in VECTOR_UNITS.items() if name in present)
        cpu = llvm.get_host_cpu_name()
        dot = next((dot for name, dot in DOTS.items() if name in present), Target.dot)
        traits = cpu not in SLOW_PREFETCHERS, cpu in FREE_WIDENERS
        return Target(triple, cpu, features.flatten(), lanes, registers, l2, dot, l3, *traits)
    if LEVEL_FEATURES.get(level) not in present:
        usable = [name for name, feature in LEVEL_FEATURES.items() if feature in present]
        raise MlcError(f"MLC_CPU is {level!r}, but this CPU offers: {', '.join(usable) or 'none'}")
    unit = VECTOR_UNITS[{"avx512": "avx512f", "avx2": "avx"}.get(level, "")]
    dot = DOTS.get(LEVEL_DOTS.get(level, ""), Target.dot)
    return Target(triple, LEVELS[level], "", *unit, l2, dot, l3)


def _cache_bytes(level: int) -> int | None:
    with contextlib.suppress(OSError, ValueError):
        size = Path(f"/sys/devices/system/cpu/cpu0/cache/index{level}/size").read_text().strip()
        return int(size.removesuffix("K")) << 10
    return None

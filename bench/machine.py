"""What the machine is, and the most arithmetic that it can do."""

import ctypes
import platform
import re
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import llvmlite.binding as llvm

STEPS = 1 << 25  # about a tenth of a second


def describe():
    info = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.*)", info.read_text() if info.exists() else "")
    return f"{found[1] if found else platform.processor()} ({llvm.get_host_cpu_name()})"


def peak_flops(threads):
    """Of f32 multiply-adds in registers, at the widest vectors, on all threads at once."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    features = llvm.get_host_cpu_features()
    lanes = 16 if features.get("avx512f") else 8 if features.get("avx") else 4
    sums = 24 if features.get("neon") else 12  # enough to hide the latency, and fit in registers
    target = llvm.Target.from_default_triple().create_target_machine(
        llvm.get_host_cpu_name(), features.flatten()
    )
    with llvm.create_mcjit_compiler(llvm.parse_assembly(_loop(lanes, sums)), target) as engine:
        engine.finalize_object()
        signature = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_int64)
        spin, times = signature(engine.get_function_address("spin")), []
        with ThreadPoolExecutor(threads) as pool:
            for _ in range(9):
                buffers = [ctypes.create_string_buffer(4 * lanes) for _ in range(threads)]
                start = time.perf_counter()
                list(pool.map(spin, buffers, [STEPS] * threads))
                times.append(time.perf_counter() - start)
    return 2 * lanes * sums * STEPS * threads / min(times)


def _loop(lanes, sums):
    """Independent chains of multiply-adds. Volatile accesses keep LLVM from merging them."""
    vector, fma = f"<{lanes} x float>", f"@llvm.fmuladd.v{lanes}f32"

    def each(line):
        return "\n".join(line.replace("#", str(chain)) for chain in range(sums))

    return f"""
        declare {vector} {fma}({vector}, {vector}, {vector})
        define void @spin(ptr %data, i64 %steps) {{
        entry:
          %x = load volatile {vector}, ptr %data, align 1
          {each(f"%start# = load volatile {vector}, ptr %data, align 1")}
          br label %loop
        loop:
          %step = phi i64 [0, %entry], [%next, %loop]
          {each(f"%sum# = phi {vector} [%start#, %entry], [%new#, %loop]")}
          {each(f"%new# = call {vector} {fma}({vector} %x, {vector} %x, {vector} %sum#)")}
          %next = add i64 %step, 1
          %done = icmp eq i64 %next, %steps
          br i1 %done, label %exit, label %loop
        exit:
          {each(f"store volatile {vector} %new#, ptr %data, align 1")}
          ret void
        }}"""

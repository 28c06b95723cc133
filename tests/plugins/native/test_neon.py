"""The NEON kernels are always cross-compiled, and run where qemu and a cross-compiler exist."""

import shutil
import subprocess

import numpy as np
import pytest

import mlc
from mlc_native.codegen import target
from mlc_native.planning import link
from mlc_native.runtime import runner
from support.native_cases import CASES, assert_close, build_case

NEON = target.Target("aarch64-unknown-linux-gnu", "generic", "+neon", lanes=4, registers=32)
TOOLS = ("aarch64-linux-gnu-gcc", "qemu-aarch64")
EM_AARCH64 = 183

# Loads each array from a file of its number, runs the table on two threads, and writes them back.
MAIN = """
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
void {declarations};
static long sizes[] = {{{sizes}}}, pool[1024], bases[1024], objects[64][3], ports[64];
static void *functions[] = {{{functions}}}, *data[1024];
static void *worker(void *unused) {{ {serve}(pool, 1L); return 0; }}
static FILE *file(int i, char *mode) {{ char s[9]; sprintf(s, "%d", i); return fopen(s, mode); }}
int main(void) {{
  int count = sizeof sizes / 8, i;
  for (i = 0; i < count; i++) fread(data[i] = malloc(sizes[i] + 1), 1, sizes[i], file(i, "rb"));
  for (i = 0; i < {ports}; i++) objects[i][2] = (long)data[2 + i], ports[3 + i] = (long)objects[i];
  for (i = 2; i < count; i++) bases[i - 1] = (long)data[i];
  for (i = 0; i < sizeof functions / 8; i++) bases[count - 1 + i] = (long)functions[i];
  long frame[] = {{(long)data[0], (long)data[1], (long)bases, {ports},
                  bases[1 + {ports}] + {arena}, {scratch}, {threads}, (long)pool, 0}};
  pthread_t thread;
  pool[{acquire}] = pool[{acquire} + 1] = (long)sched_yield; /* locks that never block */
  if ({threads} > 1) pthread_create(&thread, 0, worker, 0);
  {run}(frame, ports, 0L, {rows}L);
  for (i = 0; i < count; i++) fwrite(data[i], 1, sizes[i], file(i, "wb"));
}}
"""


class Unloaded:
    def __init__(self, **fields):
        vars(self).update(fields)

    def __reduce__(self):
        raise TypeError("not for the cache")


@pytest.fixture(params=CASES)
def crossed(request, monkeypatch):
    monkeypatch.setattr(target, "host", lambda: NEON)
    monkeypatch.setattr(link, "Program", Unloaded)
    monkeypatch.setattr(link, "_python_layout", lambda: (3, 2))
    graph, feed, expected = build_case(request.param)
    (linked,) = mlc.compile(graph, backend="native", threads=2).plan(feed)._plan.executables
    return Unloaded(**vars(linked.program), **linked.binding._asdict()), feed, expected


def test_kernels_cross_compile(crossed):
    assert {code[18] for code in crossed[0].objects.values()} == {EM_AARCH64}


@pytest.mark.skipif(not all(map(shutil.which, TOOLS)), reason=f"needs {' and '.join(TOOLS)}")
def test_kernels_run_under_qemu(crossed, tmp_path):
    program, feed, expected = crossed
    ports = [*feed.values(), *map(np.zeros_like, expected)]
    memory = np.zeros(program.arena + program.threads * program.scratch, np.uint8)
    arrays = [program.table, program.words, *ports, memory, *program.constants]
    objects = program.objects | dict([program.serve] if program.serve else [])
    for name, data in [*enumerate(a.tobytes() for a in arrays), *objects.items()]:
        (tmp_path / (f"{name}.o" if name in objects else str(name))).write_bytes(data)
    source = MAIN.format(
        declarations=", ".join(f"{name}()" for name in objects),
        sizes=", ".join(str(array.nbytes) for array in arrays),
        functions=", ".join(program.objects),
        run=list(program.objects)[-1],
        serve=program.serve[0] if program.serve else "",
        ports=len(ports),
        acquire=int(runner.Pool.ACQUIRE),
        rows=len(program.table),
        **{key: getattr(program, key) for key in ("arena", "scratch", "threads")},
    )
    (tmp_path / "main.c").write_text(source)
    build = [TOOLS[0], "-w", "-static", "main.c", *(f"{name}.o" for name in objects), "-lm"]
    for command in (build, [TOOLS[1], "a.out"]):
        subprocess.run(command, cwd=tmp_path, check=True, timeout=120)
    files = [tmp_path / str(2 + len(feed) + i) for i in range(len(expected))]
    found = [np.fromfile(f, e.dtype).reshape(e.shape) for f, e in zip(files, expected, strict=True)]
    assert_close(found, expected)

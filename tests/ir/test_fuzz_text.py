"""Mutated IR text gives a result or an MlcError.

The long run: `python tests/ir/test_fuzz_text.py 20000`.
"""

import contextlib
import random
import re
import sys
import tempfile
from pathlib import Path

import mlc
from mlc.verify.samples import sample
from mlc_ir import CORE_OPS, MlcError, Type, to_text

SEEDS = [
    """mlcir 1 graph "a"(%x: f32[n,4], %k: f32[] = f32[] [2.0]) with {"v": [1, bytes "AA=="]} {
      %w = const f32[4,2] [1, 2, 3, 4, 5, 6, 7, -8.5]
      %h = matmul(%x, %w) : f32[n,2] @"dense" from ["a", "b"]
      %"g 1" = leaky_relu(%h, alpha=0.1)  %s = softmax(%"g 1", axis=-1)  %m = mul(%s, %k)
      %#0 = cast(%m, to=f16)  %c = clip(%m, _, 0.5)
      return %#0 as "out", %c }""",
    """graph(%x: f32[2,3,4], %i: i64[2]) {
      %t = transpose(%x, perm=[2, 0, 1])  %r = reshape(%t, shape=[4, -1])
      %a, %b = split(%r, axis=0, sizes=[1, 3])  %j = concat(%b, %a, axis=0)
      %p = pad(%j, pads=[[1, 0], [0, 2]], mode="constant", value=1.5)
      %s = slice(%p, axis=1, start=6, stop=0, step=-2)  %g = gather(%s, %i, axis=0)
      %e = broadcast(%g, shape=[2, 1, 1])  %n = layer_norm(%e, axis=-1, epsilon=1e-05)
      %y = reduce_sum(%n, axes=[0, 2], keepdims=false)
      return %y, %g }""",
    """graph(%x: f32[3,2], %c: bool[]) {
      %y = if(%c, %x, then=graph(%a: f32[3,2]) { %b = exp(%a) return %b },
                      otherwise=graph(%a: f32[*]) { return %a })
      %z = const f32[2] bytes "AAAAAAAAAAA="
      %s, %all = scan(%z, %y, states=1, sequences=1, body=graph(%s: f32[2], %r: f32[2]) {
        %n = add(%s, %r) return %n, %n })
      %f = fused(%s, body=graph(%a: f32[2]) { %b = tanh(%a) return %b })
      return %f, %all }""",
]
TOKEN = re.compile(r'"[^"]*"|[-%#\w.]+|\S')
NUMBERS = ["0", "1", "-1", "2", "3", "-7", "0.5", "1e999", "nan", "-inf", str(2**63), "9" * 5000]
WORDS = ["f16", "f64", "i8", "u64", "bool", "object", "bfloat16", "none", "true", "?", "[]", '""']


def mutant(number):
    """Most changes swap a token for one of its kind, so that many texts get past the parser."""
    dice = random.Random(number)
    tokens = TOKEN.findall(dice.choice(SEEDS))
    for _ in range(dice.choice([1, 1, 2, 4])):
        at = dice.randrange(len(tokens))
        if dice.random() < 0.25:
            filler = [dice.choice(tokens), chr(dice.randrange(300)), "sequence<f32[2]>"]
            tokens[at : at + dice.randrange(4)] = dice.sample(filler, dice.randrange(2))
            continue
        at = dice.choice([i for i, token in enumerate(tokens) if token not in "()[]{},=:"])
        if tokens[at] in CORE_OPS:
            choices = sorted(CORE_OPS)
        elif tokens[at].startswith("%"):
            choices = ["_", "1", *[token for token in tokens if token.startswith("%")]]
        else:
            choices = NUMBERS + WORDS[:4] if tokens[at][-1].isdigit() else WORDS
        tokens[at] = dice.choice(choices)
    return " ".join(tokens)


def runs(text, folder, backend):
    path = Path(folder, "mutant.mlcir")
    path.write_text(text)
    with contextlib.suppress(MlcError):
        to_text(mlc.load(path))
        model = mlc.compile(path, backend)
        feed = {}
        for name, type in model.inputs.items():
            shape = [dim if isinstance(dim, int) else 2 for dim in type.shape or ()]
            feed[name] = sample(Type(type.dtype or "float32", shape))
        model.run(feed)
        return True
    return False


def test_the_seeds_run(tmp_path, backend):
    assert all(runs(seed, tmp_path, backend) for seed in SEEDS)


def test_mutants_run_or_are_refused(tmp_path, backend):
    assert sum(runs(mutant(number), tmp_path, backend) for number in range(400)) > 10


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for number in range(int(sys.argv[1])):
            try:
                runs(mutant(number), scratch, ("native", "numpy")[number % 2])
            except Exception as error:
                error.add_note(f"mutant {number}: {mutant(number)}")
                raise

"""The sums stay in registers, so the [n, depth, m] differences are never stored."""

from mlc_native.kit import F32, Kernel, Var, as_rows, compute, generator


@generator
def distances(epilogue, lanes):
    k = Kernel()
    with k.range(*k.share(k.task, k["tasks"], k["rows"])) as row:

        def some_columns(column, mask):
            total = Var(k.const(0, F32, lanes))
            with k.range(0, k["depth"]) as d:
                x = (k.pointer("x") + row * k["x_row"] + d).load()
                c = (k.pointer("c") + d * k["c_row"] + column).load(lanes, mask)
                total.value += compute("abs", x - c)
            epilogue.write(k, total.value, 0, row, column, mask)

        k.vectors(k["columns"], lanes, epilogue.ragged, some_columns)
    return k


def emit(s, region):
    x, c = (as_rows(s, s.tensor(value), value.shape) for value in region.anchor.operands)
    (rows, depth), columns = x.shape, c.shape[1]
    lanes = 4 * s.target.lanes  # four sums at once hide an addition's latency
    epilogue, finish = region.bind(s, lambda t: t.reshaped((1, rows, columns)), lanes)
    tasks = s.parts(rows * depth * columns // s.target.lanes, rows)
    arguments = {"x": x, "x_row": x.strides[0], "c": c, "c_row": c.strides[0]}
    kernel = distances(epilogue, lanes)
    s.launch("L1 distance", kernel, tasks, 0, arguments, finish, rows=rows, depth=depth)


def claims(node):
    """The decomposition serves the rest, such as other dtypes, or a depth that broadcasts."""
    x, c = node.operands
    return x.dtype == F32 and x.rank == c.rank == 2 and x.shape[1] == c.shape[0]

"""A command, as a package. After `pip install examples/mlc-signature`: `mlc signature MODEL`."""

import mlc


def signature(job):
    """Print a model's inputs and outputs."""
    graph = job.load()
    for value in graph.inputs:
        print(f"input  {value.name}: {value.type}")
    for name, value in graph.outputs.items():
        print(f"output {name}: {value.type}")


@mlc.hookimpl
def mlc_commands():
    # Made here, since every compilation imports an installed plugin, and few need click.
    return [mlc.command(compiles=False)(signature)]

"""`mlc cache`."""

from __future__ import annotations

import click

from mlc_ir import MlcError

from ...storage.store import Store


@click.command()
@click.option("--clear", is_flag=True, help="Remove every entry.")
def cache(clear: bool) -> None:
    """Show or clear the cache of plans, weights and machine code."""
    store = Store()
    if clear:
        store.trim(0)
    sizes = [stat.st_size for stat in store.files().values()]
    if clear and sizes:
        raise MlcError(f"{len(sizes)} entries in {store.folder} could not be removed")
    print(f"{store.folder}: {len(sizes)} entries, {sum(sizes) >> 20} of {store.bound >> 20} MB")

"""The `shunter autoscale` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from shunter_console.output import say_table
from shunter_protocol.units import about_bytes, format_milli


def autoscale(
    file: Annotated[Path, Argument(metavar="POOLS.toml", show_default=False)],
) -> None:
    """Check a pool file, and show its pools."""
    from shunter_console.autoscaler.pool_file import load_pools

    say_table(
        ["pool", "cpu", "memory", "min", "max"],
        [
            [
                pool.name,
                format_milli(pool.cpu_milli),
                about_bytes(pool.memory_bytes),
                pool.min,
                pool.max,
            ]
            for pool in load_pools(file)
        ],
    )

"""kuntur metrics"""

import click

from ...shared.client import Schedd
from ...shared.config import load_config


@click.command()
@click.option(
    "--listen",
    metavar="HOST:PORT",
    help="Serve them at /metrics until stopped. Whoever reaches that address can read them.",
)
def command(listen: str | None) -> None:
    """Print metrics in Prometheus's format.

    They cover this submit host's queue, rates and latencies, and the whole pool's slots.
    """
    config = load_config()

    def read() -> bytes:
        with Schedd(config=config) as schedd:
            return schedd.metrics()

    if listen is None:
        click.echo(read(), nl=False)
        return
    from ..metrics.server import MetricsServer

    with MetricsServer(listen, read) as server:
        click.echo(f"Serving {server.url}")
        server.serve_forever()

"""The command line. Nothing here imports torch until a command has read its arguments."""

import click

from sizesolver.cli.check import check
from sizesolver.cli.design import design
from sizesolver.cli.program import Program
from sizesolver.cli.solve import solve
from sizesolver.cli.summary import summary


@click.group(
    cls=Program, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(package_name="sizesolver")
def main() -> None:
    """Exactly which input sizes a PyTorch model accepts.

    \b
    Examples:
      sizesolver solve lenet --flatten 576
      sizesolver solve torchvision.models:alexnet
      sizesolver solve net.py:Net -i 1,3,H,W --where "H <= 512"

    Exit status: 0 yes, 1 no, 2 bad usage or input, 3 could not decide, 130 interrupted.
    """


main.add_command(solve)
main.add_command(check)
main.add_command(summary)
main.add_command(design)

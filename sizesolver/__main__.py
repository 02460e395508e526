"""`python -m sizesolver`"""

from sizesolver.cli import main

main(prog_name="sizesolver")

from jaxcell.cli import run

run()

from porecall.cli import run

run()

from porecall_export.cli import run

run()

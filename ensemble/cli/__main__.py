from ensemble.cli import main

main(prog_name="maljury")

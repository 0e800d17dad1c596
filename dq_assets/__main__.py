from dq_assets.cli import main

main(prog_name="dq")

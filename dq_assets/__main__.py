from dq_assets.cli import run

run()

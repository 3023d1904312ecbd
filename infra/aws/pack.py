"""Fills a folder with the function's code. `sam build` runs this, and needs no container."""

import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]

sources = [*ROOT.glob("vendor/torpor-*.whl"), *ROOT.glob("cli")]
if not sources:
    sys.exit(f"Torpor is missing: put its wheel in {ROOT / 'vendor'}.")
sys.path.insert(0, str(sources[0]))

from torpor_cli.bundle import aws, tools  # noqa: E402

workflows = ROOT / "examples/countdown"
try:
    aws.build(ROOT, workflows, HERE / "template.yaml", Path(sys.argv[1]).resolve())
except tools.BuildError as error:
    sys.exit(str(error))

"""Pack the project as a .mcpb bundle for Claude Desktop: python scripts/bundle.py OUTPUT"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from conductor_mcp import __version__

ROOT = Path(__file__).parents[1]


def pack(output: Path) -> None:
    output.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as name:
        folder, caches = Path(name), shutil.ignore_patterns("__pycache__")
        for part in ("conductor_mcp", "skills"):
            shutil.copytree(ROOT / part, folder / part, ignore=caches)
        for part in ("pyproject.toml", "README.md", "LICENSE"):
            shutil.copy(ROOT / part, folder)
        manifest = json.loads((ROOT / "bundle/manifest.json").read_text()) | {
            "version": __version__
        }
        (folder / "manifest.json").write_text(json.dumps(manifest, indent=2))
        # It validates the manifest before it packs.
        subprocess.run(
            [ROOT / "tests/node/node_modules/.bin/mcpb", "pack", folder, output], check=True
        )


if __name__ == "__main__":
    pack(Path(sys.argv[1]).absolute())

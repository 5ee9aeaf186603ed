"""The skills, which are the prompts."""

from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
# Inside the package in a wheel, beside it in a clone.
SKILLS = _PACKAGE / "skills" if (_PACKAGE / "skills").is_dir() else _PACKAGE.parent / "skills"


def skill(name: str) -> str:
    """The skill's text without its front matter."""
    text = (SKILLS / f"conductor-{name}/SKILL.md").read_text("utf-8")
    return text.split("---\n", 2)[2].strip()

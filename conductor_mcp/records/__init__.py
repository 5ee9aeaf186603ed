"""The pydantic models. They import nothing else of ours."""

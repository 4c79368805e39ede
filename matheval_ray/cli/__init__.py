"""The `matheval` command."""

from matheval_ray.cli.commands import main

__all__ = ["main"]

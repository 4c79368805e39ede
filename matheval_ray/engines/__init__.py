"""Engines turn requests into tokens. Subclass `Engine` or `TokenEngine` to add a backend."""

from matheval_ray.engines.protocol import Chunk, Engine, Request, TokenEngine
from matheval_ray.errors import EngineDeadError

__all__ = ["Chunk", "Engine", "EngineDeadError", "Request", "TokenEngine"]

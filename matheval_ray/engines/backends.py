"""From `model.backend` to an engine."""

import importlib
import shutil
import sys
from importlib.util import find_spec

from matheval_ray.config import Model
from matheval_ray.engines.protocol import Engine
from matheval_ray.errors import InputError, nearest

BUILT_IN = {
    "vllm": "matheval_ray.engines.vllm:VllmEngine",
    "transformers": "matheval_ray.engines.transformers:TransformersEngine",
    "openai": "matheval_ray.engines.openai:OpenAIEngine",
}


def choose_backend(model: Model, remote: bool) -> Model:
    """`auto` is the API if there is an endpoint, else vLLM where there can be a GPU, else transformers."""
    if model.backend != "auto":
        return model
    local = "vllm" if find_spec("vllm") and (remote or shutil.which("nvidia-smi")) else "transformers"
    return model.model_copy(update={"backend": "openai" if model.endpoint else local})


def build_engine(model: Model) -> Engine:
    module, _, name = BUILT_IN.get(model.backend, model.backend).partition(":")
    if not name:
        hint = nearest(model.backend, [*BUILT_IN, "auto", "package.module:Class"])
        raise InputError(f"model.backend: there is no backend '{model.backend}'. {hint}")
    if model.backend not in BUILT_IN and "" not in sys.path:
        sys.path.append("")  # the working directory
    try:
        kind = getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError) as error:
        raise InputError(f"model.backend: cannot import {model.backend}: {error}. Check PYTHONPATH.") from None
    if not (isinstance(kind, type) and issubclass(kind, Engine)):
        raise InputError(f"model.backend: {model.backend} must be a subclass of matheval_ray.engines.Engine.")
    return kind(model)

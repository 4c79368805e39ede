"""Benchmarks by name, each pinned to a revision on the Hugging Face Hub."""

from pathlib import Path
from typing import Any

from matheval_ray.config import Columns, Dataset
from matheval_ray.errors import InputError, nearest


def _hub(repository: str, revision: str, split: str, **more: Any) -> Dataset:
    return Dataset(hub=repository, revision=revision, split=split, **more)


def _math(split: str) -> Dataset:
    subjects = "algebra counting_and_probability geometry intermediate_algebra number_theory prealgebra precalculus"
    return _hub("EleutherAI/hendrycks_math", "21a5633873b6a120296cce3e2df9d5550074f4a3", split, subset=subjects.split())


BENCHMARKS = {
    "starter": Dataset(path=str(Path(__file__).with_name("starter.jsonl"))),
    "aime24": _hub("HuggingFaceH4/aime_2024", "2fe88a2f1091d5048c0f36abc874fb997b3dd99a", "train"),
    "aime25": _hub("MathArena/aime_2025", "c94da77eb22bbd6439e62a323bec18493a421302", "train"),
    "aime26": _hub("MathArena/aime_2026", "d2de22f3c656b4f56cf8981212186377d1e23bc3", "train"),
    "hmmt-feb25": _hub("MathArena/hmmt_feb_2025", "6fdc4277120810ff75aa22d2d5489b91f7a262a1", "train"),
    "amc23": _hub("math-ai/amc23", "80815d37005feb82cd7f8fbc6901d5d3eff43057", "test"),
    "math500": _hub("HuggingFaceH4/MATH-500", "6e4ed1a2a79af7d8630a6b768ec859cb5af4d3be", "test"),
    "minerva": _hub(
        "knoveleng/Minerva-Math",
        "93d86e1f779d84c7393587c2cdbf6c7511591f95",
        "train",
        columns=Columns(answer="solution"),
    ),
    "olympiadbench": _hub(
        "Hothan/OlympiadBench", "91184b52131e7fc9455fef848035173aea8cc01a", "train", subset="OE_TO_maths_en_COMP"
    ),
    "gsm8k": _hub("openai/gsm8k", "740312add88f781978c0658806c59bc2815b9866", "test", subset="main"),
    "math": _math("test"),
    "math-train": _math("train"),
}


def resolve(spec: Dataset) -> Dataset:
    """Fill in where a named benchmark lives. Keys that the user set, such as `limit`, stand."""
    if spec.path or spec.hub:
        return spec
    name = (spec.name or "").lower()
    if name not in BENCHMARKS:
        raise InputError(f"dataset: no benchmark is called '{name}'. {nearest(name, BENCHMARKS)} A file needs 'path'.")
    chosen = {key: getattr(spec, key) for key in spec.model_dump(exclude_defaults=True)}
    return BENCHMARKS[name].model_copy(update=chosen | {"name": name})

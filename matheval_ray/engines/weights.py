"""Finding a checkpoint's files, and telling one checkpoint from another."""

import hashlib
import json
import struct
import zipfile
from pathlib import Path
from typing import Any

from matheval_ray.config import Model
from matheval_ray.errors import InputError
from matheval_ray.inputs.hub import hub_errors
from matheval_ray.records import digest

SAMPLED_BYTES = 1024
"""From the start, the middle and the end of each tensor."""
_SMALL_FILES = ["*.json", "*.jinja", "*.model", "*.tiktoken", "*.txt", "*.py"]
_TOKENIZER_FILES = ("*token*", "vocab*", "merges.txt", "chat_template*")


def _is_local(path: str) -> bool:
    return Path(path).expanduser().exists() or path.startswith(("/", ".", "~")) or path.count("/") > 1


def fetch(path: str, revision: str | None, weights: bool = False) -> Path:
    """The folder that holds a checkpoint's small files and, if asked, its weights."""
    if _is_local(path):
        if not (folder := Path(path).expanduser().absolute()).is_dir():
            raise InputError(f"model: there is no folder {folder}. Give a checkpoint folder that every node can see.")
        return folder
    from huggingface_hub import snapshot_download

    def download(patterns: list[str]) -> Path:
        with hub_errors(path):
            ignored = ["*/*", "consolidated*"]
            return Path(snapshot_download(path, revision=revision, allow_patterns=patterns, ignore_patterns=ignored))

    folder = download(_SMALL_FILES + ["*.safetensors"] * weights)
    return download(["pytorch_model*.bin"]) if weights and not any(folder.glob("*.safetensors")) else folder


def tokenizer_folder(model: Model) -> Path:
    if model.tokenizer_path:
        return fetch(model.tokenizer_path, model.tokenizer_revision)
    return fetch(str(model.path), model.revision)


def pin(model: Model, earlier: dict[str, Any]) -> Model:
    """Make local paths absolute, and fix Hub names to a commit: the one in `earlier`, the run's
    stored model section.
    """
    if not model.path:
        raise InputError("model.path is missing. Give a checkpoint folder or a Hub name.")
    update: dict[str, str] = {}
    for path_key, revision_key in (("path", "revision"), ("tokenizer_path", "tokenizer_revision")):
        if path := getattr(model, path_key):
            pinned = earlier.get(revision_key) if earlier.get(path_key) == path else None
            folder = fetch(path, getattr(model, revision_key) or pinned)
            update |= {path_key: str(folder)} if _is_local(path) else {revision_key: folder.name}
    return model.model_copy(update=update)


def _tensor_hashes(path: Path) -> dict[str, str]:
    if path.suffix == ".bin":
        with zipfile.ZipFile(path) as archive:  # PyTorch's format, which stores a checksum for each tensor
            return {f"{path.name}/{entry.filename}": str(entry.CRC) for entry in archive.infolist()}
    hashes, size = {}, path.stat().st_size
    with path.open("rb") as file:
        (length,) = struct.unpack("<Q", file.read(8))
        for name, tensor in json.loads(file.read(min(length, 100 << 20))).items():
            if name != "__metadata__":
                start, end = (8 + length + offset for offset in tensor["data_offsets"])
                if end > size:
                    raise ValueError("it is cut short")
                sample = hashlib.sha256(f"{tensor['dtype']}{tensor['shape']}".encode())
                for at in (start, (start + end) // 2, max(start, end - SAMPLED_BYTES)):
                    file.seek(at)
                    sample.update(file.read(min(SAMPLED_BYTES, end - at)))
                hashes[name] = sample.hexdigest()
    return hashes


def _file_hashes(folder: Path, patterns: tuple[str, ...]) -> dict[str, str]:
    files = [path for pattern in patterns for path in folder.glob(pattern) if path.is_file()]
    return {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in files}


def _local_weights(folder: Path) -> str:
    files = list(folder.glob("*.safetensors")) or list(folder.glob("pytorch_model*.bin"))
    if not files or not (folder / "config.json").is_file():
        raise InputError(f"model.path: {folder} needs config.json and weights, as `save_pretrained` writes them.")
    for index in folder.glob(f"*{files[0].suffix}.index.json"):
        if absent := set(json.loads(index.read_bytes())["weight_map"].values()) - {file.name for file in files}:
            raise InputError(f"model.path: {folder} lacks {min(absent)}. Is the checkpoint still being written?")
    hashes = _file_hashes(folder, ("config.json", "generation_config.json", "*.py"))
    for file in files:
        try:
            hashes |= _tensor_hashes(file)
        except (ValueError, struct.error, zipfile.BadZipFile) as error:
            raise InputError(f"model.path: cannot read {file}: {error}. Is it still being written?") from None
    return digest(hashes)


def identity(model: Model) -> dict[str, str]:
    """Of a pinned model. A local checkpoint keeps its identity when it is moved."""
    path, words = str(model.path), model.tokenizer_path or str(model.path)
    revision = model.tokenizer_revision if model.tokenizer_path else model.revision
    return {
        "model.weights": _local_weights(fetch(path, None)) if _is_local(path) else f"{path}@{model.revision}",
        "model.tokenizer": digest(_file_hashes(fetch(words, None), _TOKENIZER_FILES))
        if _is_local(words)
        else f"{words}@{revision}",
    }

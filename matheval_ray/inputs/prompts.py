"""Prompt templates: a text file for completion, or a folder of numbered messages for chat."""

import re
from dataclasses import dataclass
from pathlib import Path

from matheval_ray.config import Config, Examples
from matheval_ray.errors import InputError, nearest
from matheval_ray.inputs.datasets import Entry, load_dataset
from matheval_ray.inputs.files import read_document
from matheval_ray.records import Message, Prompt

SLOT = "{{problem}}"
_MESSAGE_FILE = re.compile(r"(\d+)-(system|user|assistant)\.txt", re.IGNORECASE)
_PACKAGED = Path(__file__).with_name("shipped_prompts")
SHIPPED = _PACKAGED if _PACKAGED.is_dir() else Path(__file__).parents[2] / "prompts"
"""A wheel carries the prompts inside the package; a checkout has them at its top."""


@dataclass(frozen=True)
class Template:
    """`text` for completion or `messages` for chat. Worked examples come before the problem, in the same form."""

    text: str = ""
    messages: tuple[Message, ...] = ()
    examples: tuple[tuple[str, str], ...] = ()

    def render(self, problem: str) -> Prompt:
        if not self.messages:
            shots = [f"{self.text.replace(SLOT, shot).rstrip()}\n{solution}\n\n" for shot, solution in self.examples]
            return Prompt(text="".join(shots) + self.text.replace(SLOT, problem))
        messages = []
        for role, content in self.messages:
            for shot, solution in self.examples if SLOT in content else ():
                messages += [Message(role, content.replace(SLOT, shot)), Message("assistant", solution)]
            messages.append(Message(role, content.replace(SLOT, problem)))
        return Prompt(messages=tuple(messages))


def _locate(name: str) -> Path:
    if (path := Path(name).expanduser()).exists():
        return path
    shipped = {path.stem: path for path in SHIPPED.iterdir()}
    short = name.removeprefix("prompts/").removesuffix(".txt").rstrip("/")
    if short not in shipped:
        raise InputError(f"prompt: '{name}' is neither a path nor a shipped prompt. {nearest(short, shipped)}")
    return shipped[short]


def _read_messages(folder: Path) -> tuple[Message, ...]:
    numbered: dict[int, Message] = {}
    for path in sorted(folder.glob("[!.]*")):
        match = _MESSAGE_FILE.fullmatch(path.name)
        if not match or int(match[1]) in numbered:
            raise InputError(f"{path}: name each message <number>-<system|user|assistant>.txt, with its own number.")
        numbered[int(match[1])] = Message(match[2].lower(), read_document(path))
    messages = tuple(numbered[number] for number in sorted(numbered))
    if not messages or messages[-1].role != "user":
        raise InputError(f"{folder}: the last message must be the user's, such as 01-user.txt.")
    return messages


def _choose(examples: Examples) -> list[Entry]:
    entries = load_dataset(examples.dataset, need_gold=False)
    matches = [(id_, [e for e in entries if e.problem.id == id_]) for id_ in examples.ids]
    matches += [(phrase, [e for e in entries if phrase in e.problem.text]) for phrase in examples.containing]
    if not matches:
        raise InputError("examples: choose some with 'ids' or 'containing'.")
    for word, found in matches:
        if len(found) != 1:
            raise InputError(f"examples: '{word}' matches {len(found)} problems. It must match exactly one.")
    return [found[0] for _, found in matches]


def load_template(config: Config) -> Template:
    path, mode = _locate(config.prompt), config.model.input_mode
    if path.is_dir() != (mode == "chat"):
        kind, other = ("a chat folder", "chat") if path.is_dir() else ("a completion file", "completion")
        raise InputError(f"prompt: '{config.prompt}' is {kind}. Set model.input_mode: {other}, or choose another.")
    text, messages = ("", _read_messages(path)) if path.is_dir() else (read_document(path), ())
    slots = text.count(SLOT) + sum(message.content.count(SLOT) for message in messages)
    if slots != 1:
        raise InputError(f"{path} must contain {SLOT} exactly once, not {slots} times.")
    chosen = _choose(config.examples) if config.examples else []
    return Template(text, messages, tuple((entry.problem.text, entry.solution.strip()) for entry in chosen))

"""What the engines that load a Hugging Face checkpoint share: its tokenizer, chat template and context length."""

import json
import os
from collections.abc import AsyncGenerator, Sequence
from dataclasses import replace
from datetime import date
from functools import cached_property
from importlib.util import find_spec
from typing import Any, ClassVar

from jinja2 import TemplateError

from matheval_ray.engines.protocol import Chunk, Request, TokenEngine
from matheval_ray.engines.weights import fetch, tokenizer_folder
from matheval_ray.errors import InputError
from matheval_ray.grading.reasoning import CLOSE, OPEN
from matheval_ray.records import Prompt

TEMPLATE_DATE = date(2024, 7, 26)
"""Some chat templates print today's date, which would change the prompt from one day of a run to the next."""


class CheckpointEngine(TokenEngine):
    local_weights = True
    packages: ClassVar[tuple[str, ...]] = ("transformers",)

    def check(self) -> None:
        if missing := [package for package in self.packages if not find_spec(package)]:
            extra = f"pip install '.[{self.model.backend}]'"
            raise InputError(f"model.backend: {missing[0]} is not installed. In matheval's checkout, run: {extra}")

    @cached_property
    def tokenizer(self) -> Any:
        os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
        from transformers import AutoTokenizer

        folder = tokenizer_folder(self.model)
        try:
            tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=self.model.runtime.trust_remote_code)
            if not tokenizer.encode("1", add_special_tokens=False):
                raise ValueError("it has no vocabulary")
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot load a tokenizer from {folder}: {error}\nSet model.tokenizer_path.") from None
        return tokenizer

    @cached_property
    def context(self) -> int | None:
        """The most tokens that a prompt and its output may have."""
        asked, file = (
            self.model.runtime.max_context_tokens,
            fetch(str(self.model.path), self.model.revision) / "config.json",
        )
        settings = json.loads(file.read_bytes()) if file.exists() else {}
        settings = settings.get("text_config", settings)
        native: int | None = settings.get("max_position_embeddings") or settings.get("n_positions")
        rope = settings.get("rope_scaling") or settings.get("rope_parameters") or {}
        stretched = "factor" in rope or "hf_overrides" in self.model.runtime.options
        if asked and native and asked > native and not stretched:
            raise InputError(f"model.runtime.max_context_tokens: the model's context is {native}. Lower it to that.")
        return asked or native

    @cached_property
    def _unprinted(self) -> frozenset[int]:
        special = {id_ for id_, token in self.tokenizer.added_tokens_decoder.items() if token.special}
        tags = self.tokenizer.get_added_vocab()
        return frozenset(special.union(self.tokenizer.all_special_ids) - {tags.get(OPEN), tags.get(CLOSE)})

    def detokenize(self, token_ids: Sequence[int]) -> str:
        printed = [id_ for id_ in token_ids if id_ not in self._unprinted]
        return str(self.tokenizer.decode(printed, skip_special_tokens=False, clean_up_tokenization_spaces=False))

    def tokenize(self, prompt: Prompt) -> Prompt:
        """A chat template brings its own special tokens; a completion gets the tokenizer's, unless
        it starts with them.
        """
        text = prompt.text
        if prompt.messages:
            if not self.tokenizer.chat_template:
                raise InputError(
                    "The model has no chat template. Set model.input_mode: completion and prompt: completion."
                )
            switch = {} if self.model.thinking is None else {"enable_thinking": self.model.thinking}
            try:
                text = self.tokenizer.apply_chat_template(
                    [message._asdict() for message in prompt.messages],
                    tokenize=False,
                    add_generation_prompt=True,
                    strftime_now=TEMPLATE_DATE.strftime,
                    **switch,
                )
            except TemplateError as error:
                raise InputError(
                    f"prompt: the model's chat template rejects it: {error}. Change its messages."
                ) from None
            if self.model.thinking is False and text.rstrip().endswith(OPEN):
                raise InputError("model.thinking: this model's template always thinks. Remove the setting.")
        begun = prompt.messages or text.startswith(self.tokenizer.bos_token or "\0")
        return Prompt(text, prompt.messages, tuple(self.tokenizer.encode(text, add_special_tokens=not begun)))

    def generate(self, request: Request) -> AsyncGenerator[Chunk, None]:
        if not request.prompt.token_ids:  # a later turn of a tool run, which may outgrow the context
            prompt = self.tokenize(request.prompt)
            room = min(request.max_tokens, self.context - len(prompt.token_ids) if self.context else request.max_tokens)
            request = replace(request, prompt=prompt, max_tokens=room, min_tokens=min(request.min_tokens, room))
        return super().generate(request)

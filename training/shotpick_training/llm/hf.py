"""A local Hugging Face causal model."""

import copy
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor

from shotpick_training.errors import LLMError
from shotpick_training.llm.base import LLM, Call, Reply, as_plain_chat
from shotpick_training.llm.hf_tokens import PromptTokenizer
from shotpick_training.llm.packing import batches, lay_out
from shotpick_training.llm.trie import END, Tokens, Trie, Walk, contenders, logprobs, walk
from shotpick_training.runtime.hardware import has_fast_bfloat16

_FEW_TOKENS = 32  # Answers this short, all together, are all scored in the first pass.


def quiet_transformers() -> None:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()


class HuggingFaceLLM(LLM):
    """A local Hugging Face model. It scores given answers, or generates greedily."""

    vision = False

    def __init__(
        self, model: str, device: torch.device, *, chat: bool = False, exact: bool = False
    ) -> None:
        """Load a model. `exact` keeps float32 on hardware where bfloat16 would be faster."""
        quiet_transformers()
        self.name, self.chat, self._device = f"hf:{model}", chat, device
        dtype = torch.bfloat16 if has_fast_bfloat16(device) and not exact else torch.float32
        try:
            self._tokenizer, self._model = self._load(model, dtype)
        except Exception as error:  # The hub, the file system and the loaders each have their own.
            reason = str(error).strip().partition("\n")[0]
            raise LLMError(f"cannot load {model} as a causal language model: {reason}") from None
        if chat and not self._tokenizer.chat_template:
            raise LLMError(f"{model} has no chat template; use --llm-format text")
        if dtype != torch.float32:
            # Logits near 20 are 0.125 apart in bfloat16, so labels would tie.
            self._model.set_output_embeddings(copy.deepcopy(self._head).float())
        self._model.to(device).eval()
        self._wanted: tuple[Tensor, Tensor] | None = None
        self._head.register_forward_pre_hook(self._select_positions)
        eos = self._model.generation_config.eos_token_id
        eos = eos if isinstance(eos, list) else [eos]
        eos = [token for token in {*eos, self._tokenizer.eos_token_id} if token is not None]
        self._tokens = self._prompt_tokenizer(eos)
        self._enders = torch.tensor(sorted(self._tokens.enders), device=device)
        if backend := getattr(self._tokenizer, "backend_tokenizer", None):
            self.tokenizer = backend.to_str().encode()
        self._identity = f"{self.name} {_revision(model, self._model.config)} {dtype}"
        self._batch_tokens = 1024 if device.type == "cpu" else 8192
        self._packs = self._can_pack()

    def _load(self, model: str, dtype: torch.dtype) -> tuple[Any, Any]:
        tokenizer = transformers.AutoTokenizer.from_pretrained(model)
        return tokenizer, transformers.AutoModelForCausalLM.from_pretrained(model, dtype=dtype)

    def _prompt_tokenizer(self, eos: list[int]) -> PromptTokenizer:
        return PromptTokenizer(self._tokenizer, eos, chat=self.chat)

    @property
    def identity(self) -> str:
        return self._identity

    @property
    def _head(self) -> Any:
        return self._model.get_output_embeddings()

    def most_tokens(self, call: Call) -> int:
        return len(self._tokens.prompt(as_plain_chat(call).prompt)) + call.max_tokens

    def run(self, calls: Sequence[Call]) -> Iterator[tuple[int, Reply]]:
        calls = [as_plain_chat(call) for call in calls]
        prompts = [self._tokens.prompt(call.prompt) for call in calls]
        window = getattr(self._model.config, "max_position_embeddings", None)
        needed = max(
            (len(p) + c.max_tokens for p, c in zip(prompts, calls, strict=True)), default=0
        )
        if window and needed > window:
            raise LLMError(
                f"a prompt and its answer need {needed:,} tokens, but {self.name} holds "
                f"{window:,}; lower --max-shots, or shorten the examples"
            )
        for scoring, method in ((True, self._score), (False, self._generate)):
            chosen = [i for i, call in enumerate(calls) if bool(call.answers) == scoring]
            # A generation step costs about the same for one sequence as for many.
            room = self._batch_tokens * (1 if scoring else 4)
            for batch in batches(chosen, prompts, room, sharing=scoring and self._packs):
                with torch.inference_mode():
                    replies = method([calls[i] for i in batch], [prompts[i] for i in batch])
                yield from zip(batch, replies, strict=True)

    def _score(self, calls: list[Call], prompts: list[Tokens]) -> list[Reply]:
        answers = [[self._tokens.answer(c.prompt, a) for a in c.answers] for c in calls]
        chosen = [
            list(call.likely if call.likely and sum(map(len, a)) > _FEW_TOKENS else range(len(a)))
            for call, a in zip(calls, answers, strict=True)
        ]
        walks = self._walks(prompts, answers, chosen)
        if again := [i for i, found in enumerate(walks) if contenders(found)]:
            second = self._walks(
                [prompts[i] for i in again],
                [answers[i] for i in again],
                [chosen[i] + contenders(walks[i]) for i in again],
            )
            for i, found in zip(again, second, strict=True):
                walks[i] = found
        return [
            Reply(
                prompt_tokens=len(prompt),
                tokens=len(prompt) + min(call.max_tokens, len(max(found).known)),
                logprobs=logprobs(found),
                greedy=found[0].greedy if len(found) == 1 else None,
                steps=self._steps(found[0]) if len(found) == 1 else None,
            )
            for call, prompt, found in zip(calls, prompts, walks, strict=True)
        ]

    def _steps(self, found: Walk) -> list[tuple[int, float, bool]]:
        spelled = [token for token in found.known if token != END]
        texts = self._tokenizer.batch_decode([spelled[: n + 1] for n in range(len(found.known))])
        return [(len(t), round(p, 4), top) for t, (p, top) in zip(texts, found.steps, strict=True)]

    def _walks(
        self, prompts: list[Tokens], answers: list[list[Tokens]], chosen: list[list[int]]
    ) -> list[list[Walk]]:
        if not self._packs:
            return [
                [self._forward([Trie.of(prompt, [one])], [[one]], packed=False)[0][0] for one in a]
                for prompt, a in zip(prompts, answers, strict=True)
            ]
        tries = [
            Trie.of(prompt, [options[i] for i in picked])
            for prompt, options, picked in zip(prompts, answers, chosen, strict=True)
        ]
        return self._forward(tries, answers, packed=True)

    def _forward(
        self, tries: list[Trie], answers: list[list[Tokens]], *, packed: bool
    ) -> list[list[Walk]]:
        layout = lay_out(tries)
        ids, positions, visible = (part.to(self._device) for part in layout[:3])
        extra = {}
        if packed:
            dtype = self._model.get_input_embeddings().weight.dtype
            mask = torch.where(visible, 0, torch.finfo(dtype).min).to(dtype)
            extra = {"attention_mask": mask[:, None], "position_ids": positions}
        rows, columns = torch.tensor(layout.read, device=self._device).T
        self._wanted = rows, columns
        try:
            logits = self._model(input_ids=ids, use_cache=False, **extra).logits[0]
        finally:
            self._wanted = None
        table = logits.float().log_softmax(-1)
        best = table.argmax(-1)
        best[torch.isin(best, self._enders)] = END
        table = torch.cat([table, table[:, self._enders].logsumexp(-1, keepdim=True)], 1).cpu()
        sizes = [len(trie.nodes) for trie in tries]
        return [
            [walk(trie, part, top.tolist(), answer) for answer in options]
            for trie, options, part, top in zip(
                tries, answers, table.split(sizes), best.split(sizes), strict=True
            )
        ]

    def _select_positions(self, head: Any, args: tuple[Tensor, ...]) -> Tensor:
        """Keep only the positions whose logits are read, which saves a quarter of the work."""
        hidden = args[0] if self._wanted is None else args[0][self._wanted][None]
        return hidden.to(head.weight.dtype)

    def _can_pack(self) -> bool:
        """Tell whether the model honours a custom mask and positions. Not all architectures do."""
        prompt = self._tokens.prompt("One, two, three,")
        answers = [(*self._tokens.prompt(text), END) for text in (" six, nine", " four, five")]
        with torch.inference_mode():
            alone = self._forward([Trie.of(prompt, answers[1:])], [answers], packed=False)
            try:
                packed = self._forward([Trie.of(prompt, answers)], [answers], packed=True)
            except Exception:  # An architecture may reject a 4-D mask in any way it likes.
                return False
        return abs(alone[0][1].logprob - packed[0][1].logprob) < 0.5

    def _generate(self, calls: list[Call], prompts: list[Tokens]) -> list[Reply]:
        width, pad = max(map(len, prompts)), self._tokens.eos[0]
        ids = torch.tensor([[pad] * (width - len(p)) + list(p) for p in prompts])
        mask = torch.tensor([[0] * (width - len(p)) + [1] * len(p) for p in prompts])
        replies: dict[int, Reply] = {}

        def finished(sequences: Tensor, *_: object, **__: object) -> Tensor:
            for i, (call, new) in enumerate(zip(calls, sequences[:, width:].tolist(), strict=True)):
                if i not in replies:
                    text = self._tokenizer.decode(new, skip_special_tokens=True)
                    stopped = call.stop is not None and call.stop in text
                    if stopped or new[-1] in self._tokens.eos or len(new) >= call.max_tokens:
                        text = text.partition(call.stop)[0] if stopped else text
                        replies[i] = Reply(len(prompts[i]), len(prompts[i]) + len(new), text)
            return torch.tensor([i in replies for i in range(len(calls))], device=self._device)

        self._model.generate(
            input_ids=ids.to(self._device),
            attention_mask=mask.to(self._device),
            max_new_tokens=max(call.max_tokens for call in calls),
            do_sample=False,
            repetition_penalty=1.0,
            pad_token_id=pad,
            eos_token_id=self._tokens.eos,
            stopping_criteria=transformers.StoppingCriteriaList([finished]),
        )
        return [replies[i] for i in range(len(calls))]


def model_type(model: str) -> str | None:
    """Read a model's type. Return None if that fails; loading the model then says why."""
    quiet_transformers()
    try:
        return str(transformers.AutoConfig.from_pretrained(model).model_type)
    except Exception:
        return None


def _revision(model: str, config: Any) -> str:
    """Return the hub commit; or for a folder, which can be overwritten, its files' sizes and
    times.
    """
    if not Path(model).is_dir():
        return str(getattr(config, "_commit_hash", ""))
    stats = {path.name: path.stat() for path in sorted(Path(model).iterdir()) if path.is_file()}
    return str([(name, stat.st_size, stat.st_mtime_ns) for name, stat in stats.items()])

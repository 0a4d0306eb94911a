"""Builds the bundle of one kind of call."""

import random
import re
import secrets
import tempfile
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any

from shotpick.learning.calls import WRONG, Lesson
from shotpick.learning.certifying import HELD_BACK, SCORED_WRONG, certify
from shotpick.limits import MAX_LABELS
from shotpick.prompts.template import Template
from shotpick.schema.examples import Example
from shotpick.selector import Selector
from shotpick.traffic.answers import label_in, only_field
from shotpick.traffic.bounds import fewest_calls
from shotpick.traffic.kinds import CallKind, Learned
from shotpick.traffic.outlines import restored, tag
from shotpick.values import PLACEHOLDER, as_text, digest
from shotpick.values.tools import calls_of, infer_tools

FEWEST_ANSWERS = 50
"""A kind gets a bundle from this many different queries with answers."""
_HELD_SHARE, _MOST_HELD, _MOST_EXAMPLES = 0.25, 4000, 20_000
_NEW_ANSWERS = 0.1  # Answers are labels if at most this share of them was given only once.

Build = Callable[[Sequence[Example], Path, Template, bool], object]
"""Writes a bundle. It is given the examples, the folder, the template, and if they are labels."""


@dataclass
class KindOfCall:
    """One kind with its recorded calls, oldest first."""

    kind: CallKind
    lessons: list[Lesson]
    narrower: list[CallKind]

    def __post_init__(self) -> None:
        self.like = self.lessons[0].like
        models = Counter(one.model for one in self.lessons if one.answer is not None)
        self.model = max(models, key=models.__getitem__, default=self.lessons[0].model)
        own = (one for one in self.lessons if one.model == self.model or one.corrected)
        self.answered = [one for one in own if one.answer is not None]
        self.field = only_field(self.like.answer_schema) or self._usual_field()
        sample = [one for one in self.answered if one.sampled and one.model == self.model]
        self.held = sample[len(sample) - min(_MOST_HELD, int(_HELD_SHARE * len(sample))) :]
        self.queries = len({one.asked.skeleton for one in self.answered})

    @property
    def name(self) -> str:
        """A folder's name that the same kind gets again, the next time that it is learned."""
        said = self.field or self.kind.before.skeleton or self.kind.system.skeleton
        words = re.findall(r"[a-z]{3,}", re.sub(r"^you are (an? )?", "", said.lower()))[:3]
        marked = digest([self.kind, self.like.namespace], 3).hex()
        return "-".join([*(word[:20] for word in words or ["calls"]), marked])

    @property
    def labels(self) -> Counter[str]:
        return Counter(
            as_text(self._label(one)) for one in self.answered if one.answer is not WRONG
        )

    def why_not_skippable(self) -> str | None:
        """Say what keeps these calls from ever being skipped, if anything does."""
        if not self.like.plain:
            return "they have tools, or a field that is not known to be harmless"
        labels = self.labels
        once = sum(count == 1 for count in labels.values())
        if once > _NEW_ANSWERS * labels.total() or len(labels) > MAX_LABELS:
            return "too many of their answers differ, so far, for a label to decide them"
        return None

    def calls_needed(self, agreement: float) -> int:
        """Count the further calls without which no threshold can be certified."""
        return max(0, round((fewest_calls(agreement) - len(self.held)) / _HELD_SHARE))

    def write(self, out: Path, build: Build, agreement: float) -> Learned:
        """Build the bundle, certify it, and write it to `out`."""
        held, skippable = [*map(self._example, self.held)], self.why_not_skippable() is None
        examples, calls = (
            self._examples(),
            [c for one in self.answered for c in calls_of(one.answer)],
        )
        tools = (*self.like.tools, *infer_tools(calls)) if self.like.tools and calls else ()
        values = "masked" if self.like.values is None else "kept"
        template = Template(tools=tools, values=values, keep=(*self.like.keep,))  # type: ignore[arg-type]
        with tempfile.TemporaryDirectory() as folder:
            build(examples, Path(folder, "bundle"), template, skippable)
            selector = Selector.load(Path(folder, "bundle"), device="cpu")
            learned = self._learned(agreement)
            learned.certificate = certify(selector, held, agreement) if skippable else None
            lines = "".join(example.model_dump_json() + "\n" for example in held).encode()
            manifest = selector.manifest.model_copy(update={"learned": learned})
            replace(selector, manifest=manifest).save(out, files={HELD_BACK: lines})
        return learned

    def _examples(self) -> list[Example]:
        """Make one example of each query that is not held back. A correction beats the LLM."""
        held, latest = {*map(id, self.held)}, dict[str, Example | None]()
        for one in sorted(self.answered, key=lambda one: one.corrected or one.answer is WRONG):
            if id(one) not in held:
                example = self._example(one)
                latest[as_text(example.input)] = None if one.answer is WRONG else example
        examples = [*filter(None, latest.values())]
        if self.why_not_skippable() is None:  # A masked label can be no one's answer.
            examples = [
                e for e in examples if not PLACEHOLDER.search(as_text(e.output))
            ] or examples
        return random.Random(0).sample(examples, min(len(examples), _MOST_EXAMPLES))

    def _example(self, lesson: Lesson) -> Example:
        query = restored(
            self.kind.query_in(lesson.system, lesson.asked) or "?", lesson.values or {}
        )
        by = "a person" if lesson.corrected else f"the model {lesson.model}".rstrip()
        if lesson.answer is WRONG:
            return Example(input=query, output=None, metadata={SCORED_WRONG: True})
        return Example(input=query, output=self._label(lesson), metadata={"labelled_by": by})

    def _label(self, lesson: Lesson) -> Any:
        return label_in(lesson.answer, self.field)

    def _usual_field(self) -> str | None:
        """Name the one field that the answers have, where no schema does."""
        answers = (
            one.answer for one in self.answered if not one.corrected and one.answer is not WRONG
        )
        shapes = Counter((*one,) if isinstance(one, dict) else () for one in answers)
        usual = max(shapes, key=shapes.__getitem__, default=())
        return usual[0] if len(usual) == 1 else None

    def _learned(self, agreement: float) -> Learned:
        last, kind = self.lessons[-1], self.kind
        spent = [one.tokens for one in self.answered if one.tokens]
        queries = (kind.query_in(one.system, one.asked) or "" for one in self.lessons)
        end = len(last.asked.skeleton) - len(kind.after.skeleton)
        return Learned(
            id=secrets.token_hex(8),
            kind=kind._replace(frame=self.like.frame),
            narrower=self.narrower,
            most_lines=1 + max(query.count("\n") for query in queries),
            key=self.like.key,
            namespace=self.like.namespace,
            model=self.model,
            answer_schema=self.like.answer_schema,
            field=self.field,
            system=self._with_labels(last.system.text(), last.system.values, last.system.marks),
            template=(
                self._with_labels(last.asked.text(0, len(kind.before.skeleton)), *last.asked[1:]),
                self._with_labels(last.asked.text(end), *last.asked[1:]),
            ),
            tokens=(fmean(t[0] for t in spent), fmean(t[1] for t in spent)) if spent else None,
            agreement=agreement,
        )

    def _with_labels(self, masked: str, values: Sequence[str], marks: Sequence[str | None]) -> str:
        """Spell out the labels in a masked prompt. The answers have shown them to be harmless."""
        words = {
            word for label in [*self.labels][:MAX_LABELS] for word in re.findall(r"[\w-]+", label)
        }
        by_tag = {f"<{tag(word, self.like.key)}>": word for word in words}
        known = {v: by_tag[mark] for v, mark in zip(values, marks, strict=True) if mark in by_tag}
        return masked if self.why_not_skippable() else restored(masked, known)

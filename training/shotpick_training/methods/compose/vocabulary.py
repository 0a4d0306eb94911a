"""Choosing the words, parts and phrases that a pool's policy will know."""

from collections import Counter
from collections.abc import Iterable, Sequence

from shotpick.selecting import parts
from shotpick.selecting.parts import Vocabulary

_MOST_PARTS, _MOST_PHRASES = 2000, 8000
_COPY_SHARE = 0.9  # An output word that the input holds this often is a copy.
_NAME_SHARE = 0.5  # An input word that is copied this often is a name.
_LEAST_ROWS = 2


def learn_vocabulary(questions: Sequence[str], answers: Sequence[str]) -> Vocabulary:
    asked, answered = (
        [set(parts.pieces(text.casefold())) for text in texts] for texts in (questions, answers)
    )
    in_inputs, in_outputs = _rows_with(asked), _rows_with(answered)
    in_both = _rows_with(a & b for a, b in zip(asked, answered, strict=True))
    kept = {word for word, count in in_outputs.items() if in_both[word] < _COPY_SHARE * count}
    common = {
        word
        for word, count in in_inputs.items()
        if count > _LEAST_ROWS and (word in kept or in_both[word] < _NAME_SHARE * count)
    }
    shapes = (parts.units(*pair, kept) for pair in zip(questions, answers, strict=True))
    found = _rows_with(parts.of_shape([unit.text for unit in shape]) for shape in shapes)
    phrases = _rows_with(parts.phrases(question, common) for question in questions)
    return Vocabulary(
        sorted(kept & in_inputs.keys()),
        sorted(common),
        _commonest(found, _MOST_PARTS, 1),
        _commonest(phrases, _MOST_PHRASES, _LEAST_ROWS),
    )


def _rows_with(rows: Iterable[Iterable[str]]) -> Counter[str]:
    return Counter(item for row in rows for item in row)


def _commonest(counts: Counter[str], most: int, least_rows: int) -> list[str]:
    ranked = sorted(counts, key=lambda item: (-counts[item], item))[:most]
    return [item for item in ranked if counts[item] >= least_rows]

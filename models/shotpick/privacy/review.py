"""Lists the kept words that a security review should look at first."""

from collections import Counter
from collections.abc import Iterable

from shotpick.privacy.examples import said_in_question
from shotpick.privacy.masking import said_by
from shotpick.privacy.tokens import TOKEN, texts_in
from shotpick.schema.examples import Example


def rarest_kept(examples: Iterable[Example], count: int) -> list[str]:
    """List the masked examples' words that are rarest in English, and then in the examples."""
    from wordfreq import get_frequency_dict

    uses: Counter[str] = Counter()
    for example in examples:
        said = [*said_by(example.output), *said_in_question(vars(example))]
        words = {word for text in texts_in(said) for word in TOKEN.findall(text)}
        uses.update(word for word in words if len(word) > 3 and word[0].isalpha())
    english = get_frequency_dict("en", "small")

    def rarity(word: str) -> tuple[float, int, str]:
        parts = word.lower().replace("-", "_").replace("’", "'").strip("_").split("_")
        return min(english.get(part, 0) for part in parts), uses[word], word

    return sorted(uses, key=rarity)[:count]

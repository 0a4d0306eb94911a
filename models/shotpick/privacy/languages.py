"""Looks words up in dictionaries, to tell ordinary words from names and codes.

simplemma has the languages that put spaces between words, and it spells names with a capital.
wordfreq has Chinese, Japanese and Korean, and each language's commonest words. Both are imported
on first use, since a server that records nothing needs neither.
"""

import re
from collections.abc import Iterator, Mapping
from functools import cache, lru_cache
from itertools import chain, islice

Languages = tuple[str, ...]
ENGLISH: Languages = ("en",)
_OTHERS = "es fr de pt it nl pl sv da nb fi cs ro hu tr id ru uk el ar he fa hi"
_TELLING = 500  # A language is recognised by so many of its commonest words.
_LOWER_CASE_WORD = re.compile(r"(?<![\w\\.@-])[^\W\dA-ZА-Я_]{2,30}(?![\w@-])")
_ENDING = re.compile(r"(?:n['’]t|['’](?:s|m|d|re|ve|ll))$")
_LONGEST_UNSPACED = 6
_ZIPF_OF_A_WORD, _ZIPF_OF_A_LETTER = 3.3, 5.6
"""How common an entry must be to count. Most letters of Chinese names are words too."""


@lru_cache(1 << 16)
def is_ordinary(word: str, languages: Languages) -> bool:
    """Tell whether a word in lower case is in one of these languages' dictionaries, and no name."""
    word = _ENDING.sub("", word) if word not in ("won't", "won’t", "can't", "can’t") else "not"
    for language in languages:
        lemma = _dictionary(language).get(word)
        if lemma and (not lemma.istitle() or not is_name(word, languages)):
            return True
        if not is_name(word, languages) and (
            word in commonest(language, _TELLING) or (language == "de" and is_german_noun(word))
        ):
            return True
    return False


@lru_cache(1 << 14)
def is_name(word: str, languages: Languages) -> bool:
    """Tell whether a word in lower case is also a name, as `bill` and `smith` are."""
    named = (_dictionary(language).get(word.title()) for language in languages if language != "de")
    return any(lemma and lemma.istitle() for lemma in named)


def is_german_noun(word: str) -> bool:
    """Tell a German noun, which has a capital although it is no name."""
    return word.title() in _dictionary("de") and not is_name(word, ENGLISH)


def is_common(word: str, languages: Languages, rank: int) -> bool:
    """Tell whether a word in lower case is among the `rank` commonest of a language."""
    return any(word in commonest(language, rank) for language in languages)


def languages_of(text: str) -> Languages:
    """Name the languages of a text: English, and up to two others.

    Only those are looked up, since nearly every name is a word in some language.
    """
    words = {*_LOWER_CASE_WORD.findall(text[:1].lower() + text[1:])}
    foreign = {word for word in words if not is_ordinary(word, ENGLISH)}
    enough = 1 if 2 * len(foreign) > len(words) > 2 else max(2, min(len(words) // 25, 12))
    if len(foreign) < enough:
        return ENGLISH
    hits = {language: foreign & own for language, own in _telling_words().items()}
    found: list[str] = []
    for _ in range(2):
        best = max(hits, key=lambda language: len(hits[language]))
        if len(hits[best]) < max(enough, 2 * len(found)):
            break
        found.append(best)
        hits = {language: own - hits[best] for language, own in hits.items()}
    return (*ENGLISH, *found)


def unspaced_words(run: str) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each known word in a run of Chinese, Japanese or Korean."""
    known, start = _unspaced(), 0
    while start < len(run):
        ends = range(min(len(run), start + _LONGEST_UNSPACED), start, -1)
        if end := next((end for end in ends if run[start:end] in known), 0):
            yield start, end
        start = end or start + 1


@cache
def commonest(language: str, count: int) -> frozenset[str]:
    """Return a language's commonest words."""
    return frozenset(islice(chain.from_iterable(_by_frequency(language)), count))


@cache
def _telling_words() -> dict[str, frozenset[str]]:
    return {language: commonest(language, _TELLING) for language in _OTHERS.split()}


@cache
def _unspaced() -> frozenset[str]:
    return frozenset(
        word
        for language in ("zh", "ja", "ko")
        for place, words in enumerate(_by_frequency(language))
        for word in words
        if 9 - place / 100 >= (_ZIPF_OF_A_WORD if len(word) > 1 else _ZIPF_OF_A_LETTER)
        or "ぁ" <= word <= "ゖ"  # Hiragana spells grammar, and hardly any name.
    )


def _by_frequency(language: str) -> list[list[str]]:
    """Read a language's words. Each list's are a hundredth of a Zipf unit rarer than the last's."""
    import wordfreq

    return wordfreq.read_cBpack(wordfreq.available_languages("small")[language])


@cache
def _dictionary(language: str) -> Mapping[str, str]:
    from simplemma.strategies.dictionaries import StreamDictionaryFactory

    return StreamDictionaryFactory().get_dictionary(language)

"""Finds the answer in a chat model's reply. Every built-in metric goes through this."""

import re

_FENCED = re.compile(r"(?s)```(?:[\w+-]+[ \t]*\n|(?i:sql|json|python|text) )?(.*?)(?:```|\Z)")
_TAGGED = re.compile(r"(?s)<answer>(.*?)</answer>")
_MARK = re.compile(
    r"(?im)(?:\b(?:the )?(?:final |correct )?(?:answer|label) is:?"
    r"|^\W{0,3}(?:final )?(?:answer|label|output|category)\**:\**)[ \n]+"
)
_LEAD_IN = re.compile(r"\A[^\n]{0,200}:\**[ \t]*\n+")
_WRAPPINGS = (("**", "**"), ("`", "`"), ('"', '"'), ("“", "”"))


def find_answer(reply: str, like: str = "") -> str:
    """Strip a reply of what a chat model puts around its answer.

    Args:
        reply: What the model wrote, after any thinking.
        like: A right answer. A wrapping that it has too is part of the answer, and stays.
    """
    answer, like = reply.strip(), like.strip()
    for form in (_TAGGED, _FENCED):
        if not form.search(like) and (found := form.search(answer)):
            return found[1].strip()
    whole = answer
    if not _MARK.search(like) and (marked := _MARK.split(answer)[-1]):
        answer = marked
    if not _LEAD_IN.match(like):
        answer = _LEAD_IN.sub("", answer)
    if like and "\n" not in like and not like.startswith(("{", "[")):
        answer = answer.partition("\n\n")[0].strip()
    if answer != whole and not like.endswith("."):
        answer = answer.removesuffix(".")
    for opens, closes in _WRAPPINGS:
        inner = answer.removeprefix(opens).removesuffix(closes)
        if (
            answer == f"{opens}{inner}{closes}"
            and closes not in inner
            and not like.startswith(opens)
        ):
            answer = inner
    return answer.strip()


def label_form(text: str) -> str:
    """Strip from a label the case, quotes, emphasis and full stop that chat models add."""
    return text.strip().strip("\"'`*. ").casefold() or text.strip()

"""Which of the upstream's routes the gateway forwards, and in which API each is."""

import re

from shotpick.conversations.apis import ANTHROPIC, CHAT, RESPONSES, Api

_RESOURCES = (
    "assistants|audio|batches|chat|completions|containers|conversations|embeddings|evals|files"
    "|fine_tuning|images|messages|models|moderations|responses|skills|threads|uploads"
    "|vector_stores|videos"
)
_FORWARDED = re.compile(
    rf"(?:/v1|/openai(?:/v1|/deployments/(?P<model>\w[\w.-]*))?)"
    rf"(?P<route>/(?P<resource>{_RESOURCES})(?:/\w[\w.:@-]*){{0,5}})",
    re.ASCII,
)
_APIS = {"/chat/completions": CHAT, "/responses": RESPONSES, "/messages": ANTHROPIC}


class Route:
    """A path of the providers' SDKs, Azure's among them. No other can be reached."""

    def __init__(self, method: str, found: re.Match[str]) -> None:
        self.api: Api | None = _APIS.get(found["route"]) if method == "POST" else None
        """None for a route that passes unchanged."""
        self.model: str | None = found["model"]
        """Azure names it in the path."""
        self.path_format = "/v1" + (found["route"] if self.api else f"/{found['resource']}")
        """For metrics, so it holds no id."""

    @classmethod
    def of(cls, method: str | None, path: str | None) -> "Route | None":
        found = _FORWARDED.fullmatch(path or "")
        return cls(method, found) if found and method in ("GET", "POST", "DELETE") else None

"""Import paths of earlier releases, and where each leads now."""

from shotpick.runtime.aliases import OldPaths

OLD_PATHS = OldPaths(
    "shotpick",
    modules={
        "arrays": "runtime.arrays",
        "build": "bundle.build",
        "calibration": "bundle.calibration",
        "constraints": "selecting.constraints",
        "device": "runtime.device",
        "episode": "selecting.query_state",
        "examples": "schema.examples",
        "extras": "runtime.extras",
        "images": "schema.images",
        "keying": "bundle.model",
        "loop": "selecting.loop",
        "messages": "prompts.messages",
        "origin": "schema.origin",
        "policy": "selecting.policy",
        "request": "schema.request",
        "retrying": "client.retrying",
        "sampling": "selecting.sampling",
        "selection": "schema.selection",
        "template": "prompts.template",
        "tokens": "prompts.tokens",
        "values": "schema.values",
    },
    names={
        "episode:Episode": "selecting.query_state:QueryState",
        "keying:Keyer": "bundle.model:LoadedModel",
        "keying:as_number": "schema.values:as_number",
    },
    parameters={},
)

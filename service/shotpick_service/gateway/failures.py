"""Says why the gateway could not select for a call, in words that hold nothing of the call."""

import logging

from fastapi import HTTPException
from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError

from shotpick import ShotpickError
from shotpick_service.gateway.decision import Decision
from shotpick_service.monitoring.tracing import Trace
from shotpick_service.settings import ServerSettings
from shotpick_service.stores.errors import StoreError

logger = logging.getLogger("shotpick.service")


def failed(error: Exception, trace: Trace, settings: ServerSettings) -> Decision:
    """Turn an error into the decision that the call goes on without new examples."""
    match error:
        case TimeoutError():
            return Decision("timed_out", f"selection took over {settings.select_timeout:g} seconds")
        case ValidationError() | RequestValidationError():
            problem = error.errors()[0]
            place = [str(part) for part in problem["loc"] if part != "body"][:1]
            reason = ": ".join([*place, problem["msg"].removeprefix("Value error, ")])
        case HTTPException():
            reason = str(error.detail)
        case StoreError():  # Its message may name the store's address.
            reason = "a store is unavailable; see the server's log"
        case ShotpickError() | ValueError() | RecursionError():
            reason = str(error)
        case _:
            logger.error("selection failed", exc_info=error, extra={"fields": trace.fields})
            reason = "unexpected error; see the server's log"
    return Decision("failed", reason)

"""The `overload` section of the configuration."""

from collections.abc import Mapping
from typing import Annotated

from pydantic import Field

from memwarden.app.settings import Count, Seconds, Section

_Rate = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class OverloadConfig(Section):
    principal_rate: _Rate | None = None
    org_rate: _Rate | None = None
    burst: Seconds = 2.0
    max_running: Count = 32
    max_waiting: Annotated[int, Field(ge=0)] = 512
    max_wait: Seconds = 5.0


DESCRIPTIONS: Mapping[str, str] = {
    "overload": "Rate limits, and the queue of calls. Each worker counts for itself.",
    "overload.principal_rate": (
        "The calls a second that one principal may make. A batch counts by its drafts."
    ),
    "overload.org_rate": "The calls a second that one org may make. A batch counts by its drafts.",
    "overload.burst": "How much unused time a caller may save up, and spend at once.",
    "overload.max_running": "The calls that are worked on at once.",
    "overload.max_waiting": "The calls that may wait for their turn.",
    "overload.max_wait": "How long a call may wait: at most a third of the time to its deadline.",
}

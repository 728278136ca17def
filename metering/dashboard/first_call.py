"""A call to copy, with a form to choose its model."""

import shlex
from collections.abc import Iterable, Sequence

from metering.core.config import Upstream
from metering.core.text import check_text
from metering.dashboard.blocks import Block, Code, Field, Search
from metering.dashboard.page_request import PageRequest
from metering.upstreams.example_call import example_call

KEY_VARIABLE = "METERING_KEY"

_MODEL = "try_model"


def model_to_try(request: PageRequest, known: Iterable[str | None]) -> str | None:
    """The one that the visitor typed, or else the first that is known."""
    asked = check_text((request.get(_MODEL) or "").strip(), "model", may_be_empty=True)
    return asked or next(filter(None, known), None)


def serving(upstreams: Sequence[Upstream], model: str | None) -> Upstream | None:
    return next((each for each in upstreams if model and each.serves(model)), None)


def call_blocks(
    request: PageRequest, upstreams: Sequence[Upstream], model: str | None, title: str, afterwards: str
) -> list[Block]:
    """Without a model, the call is the one that lists them."""
    note = f"First put your key's secret in the shell: export {KEY_VARIABLE}=YOUR_KEY. {afterwards}"
    if model:
        call = example_call(request.origin, f"${KEY_VARIABLE}", serving(upstreams, model) or upstreams[0], model)
    else:
        call = f'curl {shlex.quote(f"{request.origin}/v1/models")} -H "Authorization: Bearer ${KEY_VARIABLE}"'
        title = "List the upstream's models" if request.principal.sees_costs else "List the models"
    field = Field(_MODEL, "Model", model or "", hint="As the provider names it.", required=True)
    return [
        Code(title, call, note),
        Search([field], button="Write the call", title="Call another model" if model else "Choose a model to call"),
    ]

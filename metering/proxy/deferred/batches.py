"""The routes that submit a batch. All its requests are checked, and held for, before the upstream gets any."""

from functools import partial

import msgspec
from msgspec.structs import replace

from metering.accounts.keys import Key
from metering.core.errors import Invalid, NotFound, Unauthorized
from metering.ledger.deferred_records import Deferred
from metering.ledger.records import StoredObject
from metering.meter import Call, route_for
from metering.meter.counting.prompt_count import PromptCount
from metering.meter.deferred.kinds import accepting
from metering.meter.deferred.manifest import ANTHROPIC_ENDPOINT, GEMINI_ENDPOINT, Group, Manifest, openai_endpoint
from metering.meter.objects.ids import Reference, object_id
from metering.meter.request.fields import Fields
from metering.proxy.context import Context
from metering.proxy.deferred import manifests
from metering.proxy.deferred.batch_holds import with_batch_quote
from metering.proxy.deferred.fetching import Fetcher, version_query
from metering.proxy.deferred.handover import Handover
from metering.proxy.forwarder import Admitted, Forwarder, check_named_models, describe
from metering.proxy.max_tokens import with_max_tokens, with_nested_max_tokens
from metering.proxy.objects.resumable import CHOSEN_NAME
from metering.proxy.relay import Relay
from metering.upstreams.target import Target, check_allowed, choose, choose_without_model

_GEMINI_MODEL, _GEMINI_FILE = "batch.model", "batch.inputConfig.fileName"
_GEMINI_REQUESTS = "batch.inputConfig.requests.requests"


class _Batch(msgspec.Struct, frozen=True):
    kind: str
    collection: str
    """The path under which the upstream will have it."""
    endpoint: str
    manifest: Manifest
    file: StoredObject | None = None


async def prepare_openai(forwarder: Forwarder, context: Context, body: bytes) -> Relay:
    fields = await _envelope(forwarder, context, body, "input_file_id", "endpoint")
    endpoint, path = openai_endpoint(fields.text("endpoint")), context.incoming.path
    file = await _file(forwarder, context, fields, "input_file_id")
    if (manifest := _manifest_of(file)) is None:
        # It came in parts, which may be in any order and on several workers.
        target = choose_without_model(forwarder.targets, context.key, context.route, context.incoming, file.upstream)
        secret = context.incoming.adopted_secret
        fetcher = Fetcher(target, context.route.protocol.key_header, version_query(context.incoming), {}, secret)
        content = f"{path.removesuffix('/batches')}/files/{file.id}/content"
        manifest = await manifests.download(forwarder, context.key, fetcher, content)
    return await _prepare(forwarder, context, body, _Batch("openai-batch", path, endpoint, manifest, file))


async def prepare_anthropic(forwarder: Forwarder, context: Context, body: bytes) -> Relay:
    manifest, rest = await manifests.read_inline(forwarder, context.key, body)
    _check_all_read(await _envelope(forwarder, context, rest, "requests"), "requests")
    batch = _Batch("anthropic-batch", context.incoming.path, ANTHROPIC_ENDPOINT, manifest)
    return await _prepare(forwarder, context, body, batch)


async def prepare_gemini(forwarder: Forwarder, context: Context, body: bytes) -> Relay:
    inline, rest = await manifests.read_inline(forwarder, context.key, body)
    fields = await _envelope(forwarder, context, rest, _GEMINI_MODEL, _GEMINI_FILE, _GEMINI_REQUESTS)
    if _GEMINI_MODEL in fields.spans and (fields.text(_GEMINI_MODEL) or "").rpartition("/")[2] != context.route.model:
        raise Invalid(f'The field "{_GEMINI_MODEL}" must name the model in the path.', "ambiguous_field")
    batch = _Batch("gemini-batch", f"/{context.route.parts['gemini']}/batches", GEMINI_ENDPOINT, inline)
    if _GEMINI_FILE not in fields.spans:
        _check_all_read(fields, _GEMINI_REQUESTS)
        return await _prepare(forwarder, context, body, batch)
    if "batch.inputConfig.requests" in fields.spans:
        raise Invalid("Give a batch a file or requests, and not both.", "invalid_batch")
    file = await _file(forwarder, context, fields, _GEMINI_FILE)
    if (manifest := _manifest_of(file)) is None or await _has_chosen_name(forwarder, context.key, file):
        message = "The proxy cannot tell what this file asks for. Upload it as JSON Lines over one connection, with"
        raise Invalid(f'{message} no "name" of your own.', "batch_file_unread")
    return await _prepare(forwarder, context, body, replace(batch, manifest=manifest, file=file))


async def _envelope(forwarder: Forwarder, context: Context, body: bytes, *names: str) -> Fields:
    fields = manifests.envelope(body, names, snake_case=context.route.protocol.snake_case)
    await forwarder.objects.check_body(context.key, body)
    return fields


def _check_all_read(envelope: Fields, name: str) -> None:
    """An array that was read has been emptied. Any other spelling of it has requests that nothing has checked."""
    if envelope.raw(name) != b"[]":
        raise Invalid(f'A batch needs an array "{name}", with no escapes in its name.', "invalid_batch")


async def _file(forwarder: Forwarder, context: Context, fields: Fields, name: str) -> StoredObject:
    if not (file_id := fields.text(name)):
        raise Invalid(f'A batch needs "{name}", as a string.', "invalid_batch")
    return await forwarder.objects.require(context.key, "file", object_id(file_id))


async def _has_chosen_name(forwarder: Forwarder, key: Key, file: StoredObject) -> bool:
    return bool(await forwarder.objects.check(key, [Reference(CHOSEN_NAME, file.id, may_be_unknown=True)]))


def _manifest_of(file: StoredObject) -> Manifest | None:
    return msgspec.convert((file.summary or {}).get(manifests.SUMMARY_FIELD), Manifest | None)


async def _prepare(forwarder: Forwarder, context: Context, body: bytes, batch: _Batch) -> Relay:
    key, incoming, manifest = context.key, context.incoming, batch.manifest
    if manifest.problem:
        raise Invalid(*manifest.problem)
    if manifest.endpoint != batch.endpoint:
        raise Invalid("A batch needs requests, all for its own endpoint and in its provider's form.", "invalid_batch")
    calls = [(_call_of(group, batch, context), group) for group in manifest.groups]
    if batch.file:
        target = choose_without_model(forwarder.targets, key, context.route, incoming, batch.file.upstream)
    else:
        target = choose(forwarder.targets, key, calls[0][0].model)
    calls = await forwarder.offloader.in_thread(key.id, partial(_checked, calls, key, target))
    await forwarder.objects.check(key, manifest.references, target)
    if target.reaches_buckets:
        if batch.file:
            raise Invalid("This upstream takes only inline batches, which can be checked for buckets.", "invalid_batch")
        await forwarder.offloader.check_buckets(key.id, body, target.settings.buckets)
    if forwarder.keys.is_revoked(key.id):
        raise Unauthorized("This API key is revoked.")

    request = describe(calls[0][0], key, target, incoming)
    hold = await forwarder.hold(key, request, partial(with_batch_quote, calls))
    call = Call(accepting(context.route), body, request.model, False, None, None, None, 1)
    relay = forwarder.relay(context, request, Admitted(call, hold, PromptCount(0, False), None), target)
    models = tuple(dict.fromkeys(call.model for call, _ in calls))
    work = Deferred(batch.kind, "", batch.collection, batch.endpoint, models=models, requests=manifest.requests)
    Handover(forwarder.poller, context, relay, replace(work, input_file_id=batch.file.id if batch.file else None))
    return relay


def _call_of(group: Group, batch: _Batch, context: Context) -> Call:
    route = route_for(batch.endpoint)
    assert route
    call = group.call(route, (route.model and context.route.model) or group.model)
    # Each of Gemini's requests may repeat the model in the path.
    others = (model for model in call.named_models if (model.field, model.name) != ("model", call.model))
    return replace(call, named_models=tuple(others))


def _checked(calls: list[tuple[Call, Group]], key: Key, target: Target) -> list[tuple[Call, Group]]:
    """The calls, with the models behind any deployments' names."""
    checked = []
    for call, group in calls:
        check_allowed(key, call.model)
        check_named_models(key, call)
        if not target.serves(call.model):
            message = f'The batch goes to the upstream "{target.name}", which does not serve the model "{call.model}".'
            raise NotFound(message, "model_not_found")
        mapped = replace(call, model=target.settings.deployments.get(call.model, call.model))
        if limit := key.lowest("max_output_tokens"):
            capped = with_nested_max_tokens(with_max_tokens(mapped, limit, target), limit, limit)
            if (capped.changes, capped.named_models) != (mapped.changes, mapped.named_models):
                who = "This key" if limit == key.max_output_tokens else f'The customer "{key.customer_id}"'
                message = f"{who} allows {limit:,} output tokens. Give each request of a batch that maximum or less"
                raise Invalid(f"{message}, and any reasoning budget below it.", "max_output_tokens_exceeded")
        checked.append((mapped, group))
    return checked

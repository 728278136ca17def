"""The settings in `metering.toml`, validated once at startup. The docstring under each one is its manual entry."""

import difflib
import ipaddress
import os
import re
import tomllib
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

import msgspec
from msgspec import Meta

from metering.core.countries import parse_country
from metering.core.disk import local_folder
from metering.core.errors import Invalid
from metering.core.patterns import is_exact
from metering.core.text import check_text
from metering.core.times import parse_zone

DEFAULT_FILE = Path("metering.toml")
UPSTREAM_KEY_ENV = "METERING_UPSTREAM_KEY"
OIDC_CALLBACK_PATH = "/dashboard/sign-in/callback"

_VARIABLE_NAME, _WORD = r"^[A-Za-z_][A-Za-z0-9_]*\Z", r"^[!-~]+\Z"
_PATTERNS_IN_WORDS = {
    _VARIABLE_NAME: "the name of an environment variable, and not its value",
    _WORD: "one word in ASCII",
}

VariableName = Annotated[str, Meta(pattern=_VARIABLE_NAME)]
Word = Annotated[str, Meta(pattern=_WORD)]
Seconds = Annotated[float, Meta(gt=0, le=7 * 86_400)]
Count = Annotated[int, Meta(gt=0)]
HeaderName = Annotated[str, Meta(pattern=r"^[A-Za-z0-9_-]+$")]
AccountCode = Annotated[str, Meta(min_length=1, max_length=100)]


class Upstream(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    """Shown in entries, and used in prices and keys."""
    base_url: str
    """The caller's path is added. If this URL has a path, it replaces the caller's `/v1`. A query is kept."""
    auth: Literal["key", "aws", "google", "azure"] = "key"
    """How to sign in: with an API key, or with a cloud's standard credentials, which need the extra of that name."""
    api_key_env: str | None = None
    """The environment variable that holds the provider's key."""
    forward_key: bool = False
    """Forward the caller's own key, if it is an adopted one. Other callers use the key in `api_key_env`."""
    auth_header: HeaderName | None = None
    """The header that carries the key, such as `api-key`. By default, the one that the protocol uses."""
    models: tuple[str, ...] = ("*",)
    """The models that it serves, as case-sensitive patterns with `*`, `?` and `[]`."""
    deployments: dict[str, Annotated[str, Meta(min_length=1, max_length=200)]] = {}
    """The model behind each name that you chose yourself, such as an Azure deployment's, for holds and prices."""
    provider: str | None = None
    """The provider whose list prices apply, or `none`. By default it follows from the host."""
    region: Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,63}\Z")] | None = None
    """Where it runs, such as `eu` or `us-east-1`, for regional prices. By default, what the model or the host shows."""
    project: Annotated[str, Meta(pattern=r"^[a-z0-9][a-z0-9.:-]{0,127}\Z")] | None = None
    """The Google Cloud project that replaces the one in a caller's Vertex AI path, as `region` does its location."""
    buckets: tuple[Annotated[str, Meta(pattern=r"^(s3|gs)://[a-z0-9][a-z0-9._-]*(/.*)?\Z")], ...] = ()
    """Under `aws` or `google` sign-in, the buckets or folders that a request may name, such as `s3://media/public/`."""
    headers: dict[HeaderName, str] = {}
    """Sent with every request, in place of the caller's headers of the same name."""
    unknown_ids: Literal["pass", "refuse"] = "pass"
    """Whether a request for a model may name a stored object that was not made through the proxy."""
    include_usage: bool = True
    """Ask chat and completions streams for their usage. Turn it off for a host that refuses the option."""
    on_disconnect: Literal["auto", "cancel", "drain"] = "auto"
    """When the client leaves, `cancel` the request or `drain` the answer. `auto` drains if usage may be hidden."""
    drain_s: Seconds = 300
    """How long `auto` keeps reading after the client has left."""
    poll_s: Seconds | None = None
    """Replaces the top-level `poll_s` for this upstream."""
    max_tokens_field: Literal["max_tokens", "max_completion_tokens"] | None = None
    """The field that this host obeys as the output limit of a chat request. By default it depends on the provider."""
    idle_timeout_s: Seconds = 600
    """The longest time without a byte from the upstream, noticed within a second. There is no total timeout."""
    connect_timeout_s: Seconds = 10
    """The longest time to connect."""
    tokenizer: str | None = None
    """A bundled encoding, a Hugging Face model, or a folder relative to the settings file. By default, the model's."""

    def __post_init__(self) -> None:
        check_text(self.name, "upstreams.name")
        try:
            url = urlsplit(self.base_url)
            usable = url.scheme in ("http", "https") and url.hostname and url.port != 0
        except ValueError:
            usable = False
        if not usable or url.fragment or url.username or re.search(r"[^!-~]", self.base_url):
            raise Invalid(f'Upstream "{self.name}": base_url must look like https://api.openai.com/v1.')
        if self.auth != "key" and (self.api_key_env or self.forward_key or self.auth_header):
            raise Invalid(f'Upstream "{self.name}": api_key_env, forward_key and auth_header need auth = "key".')
        for name, value in self.headers.items():
            if not (value.isascii() and value.isprintable()):
                raise Invalid(f'Upstream "{self.name}": headers: {name} may hold only printable ASCII.')

    @property
    def named_models(self) -> list[str]:
        """The items of `models` that are exact names, not patterns."""
        return [name for name in self.models if is_exact(name)]

    def serves(self, model: str) -> bool:
        return any(fnmatchcase(model, pattern) for pattern in self.models)


class Seller(msgspec.Struct, frozen=True, kw_only=True):
    name: Annotated[str, Meta(min_length=1)]
    """The legal name."""
    address: str = ""
    """The postal address, printed on invoices."""
    country: str | None = None
    """The two-letter code of ISO 3166-1, such as `DE`. An invoice's XML needs it."""
    tax_id: str | None = None
    """The tax number, printed on invoices."""
    email: str | None = None
    """The contact address, printed on invoices."""
    payment_details: str | None = None
    """How to pay, such as a bank account."""


class Invoices(msgspec.Struct, frozen=True, kw_only=True):
    prefix: Annotated[str, Meta(pattern=r"^[A-Za-z0-9_-]{0,12}\Z")] = "INV-"
    """What comes before an invoice's number."""
    credit_note_prefix: Annotated[str, Meta(pattern=r"^[A-Za-z0-9_-]{0,12}\Z")] = "CN-"
    """What comes before a credit note's number."""
    fonts: tuple[str, ...] = ()
    """Font files for scripts other than Latin, Greek and Cyrillic. They come before the machine's own fonts."""


class Email(msgspec.Struct, frozen=True, kw_only=True):
    smtp_url_env: VariableName
    """The environment variable that holds the mail server's URL, such as `smtp://user:password@host:587`."""
    sender: str = msgspec.field(name="from")
    """The sender, such as `Example GmbH <billing@example.com>`."""
    starttls: bool = True
    """Turn it off to send mail and the password in the clear to an `smtp://` server."""
    timeout_s: Annotated[float, Meta(gt=0, le=600)] = 30
    """The longest time for each step: connecting, signing in, handing a message over, and the answer to it."""


class OidcRole(msgspec.Struct, frozen=True, kw_only=True):
    email: str | None = None
    """One person's address."""
    domain: str | None = None
    """All addresses at exactly this domain, such as `example.com`. It does not cover subdomains."""
    group: Annotated[str, Meta(min_length=1)] | None = None
    """The members of this group, spelt exactly as in the groups claim."""
    role: Literal["admin", "manager", "reader"]
    """The role that they get."""
    customer_id: Annotated[str, Meta(min_length=1)] | None = None
    """The customer that they are bound to. A manager needs one, and an admin cannot have one."""

    @property
    def matchers(self) -> list[tuple[str, str]]:
        """The kind and the value of each that is set, in the form in which values are compared."""
        given = {"email": lower_ascii(self.email or ""), "domain": lower_ascii(self.domain or ""), "group": self.group}
        return [(kind, value) for kind, value in given.items() if value]


class Oidc(msgspec.Struct, frozen=True, kw_only=True):
    issuer: str
    """The identity provider's URL, exactly as its discovery document gives it."""
    client_id: Word
    """The id under which the dashboard is registered there."""
    client_secret_env: VariableName
    """The environment variable that holds the client secret. Only `metering serve` reads it."""
    redirect_uri: str | None = None
    """Such as `https://billing.example.com/dashboard/sign-in/callback`. By default it follows from each request."""
    scopes: tuple[Word, ...] = ("openid", "email", "profile")
    """The scopes to ask for."""
    groups_claim: Annotated[str, Meta(min_length=1)] = "groups"
    """The claim that lists a person's groups."""
    email_verified_claim: Annotated[str, Meta(min_length=1)] = "email_verified"
    """The claim that is true if the provider has verified the email address."""
    timeout_s: Annotated[float, Meta(gt=0, le=60)] = 10
    """The longest wait for the provider, when a sign-in begins and again when it returns."""
    roles: tuple[OidcRole, ...] = ()
    """Who may sign in. A row has one of `email`, `group` and `domain`. They win in that order, then in the file's."""

    def __post_init__(self) -> None:
        if not is_protected_url(self.issuer) or re.search(r"[?#@]|/\.well-known/", self.issuer):
            raise Invalid(
                "oidc.issuer must look like https://accounts.google.com, without /.well-known/openid-configuration. "
                "Only a provider on this machine may use http."
            )
        if self.redirect_uri is not None and not re.fullmatch(
            rf"https?://[\w.:\[\]-]+{OIDC_CALLBACK_PATH}", self.redirect_uri
        ):
            raise Invalid(f"oidc.redirect_uri must look like https://billing.example.com{OIDC_CALLBACK_PATH}.")
        if "openid" not in self.scopes:
            raise Invalid('oidc.scopes must include "openid".')
        seen: dict[tuple[str, str], int] = {}
        for number, row in enumerate(self.roles, 1):
            where = f"oidc.roles, row {number}"
            if row.email is not None and not re.fullmatch(r"[^@\s*]+@[^@\s*]+", row.email):
                raise Invalid(f"{where}: email must be one address, such as name@example.com. For many, use domain.")
            if row.domain is not None and not re.fullmatch(r"[\w-]+(\.[\w-]+)*", row.domain):
                raise Invalid(f"{where}: domain must look like example.com. Give each subdomain a row of its own.")
            if len(row.matchers) != 1:
                raise Invalid(f"{where} must have exactly one of email, domain and group.")
            if row.role == "manager" and row.customer_id is None:
                raise Invalid(f"{where}: customer_id is missing. A manager looks after one customer.")
            if row.role == "admin" and row.customer_id is not None:
                raise Invalid(f"{where}: an admin has no customer_id. Leave it out, or choose another role.")
            if (first := seen.setdefault(row.matchers[0], number)) != number:
                raise Invalid(f"{where} has the same {row.matchers[0][0]} as row {first}. Keep one of the two.")


def is_protected_url(text: str) -> bool:
    """Whether nobody on the network can read or change what is sent there: it is HTTPS, or stays on this machine."""
    try:
        url = urlsplit(text)
        if not url.hostname or url.port == 0 or re.search(r"[^!-~]", text):
            return False
        if url.scheme == "http":
            return url.hostname == "localhost" or ipaddress.ip_address(url.hostname).is_loopback
    except ValueError:
        return False
    return url.scheme == "https"


def lower_ascii(text: str) -> str:
    """`str.lower` would make two different addresses equal: it turns the Kelvin sign into a "k"."""
    return re.sub("[A-Z]+", lambda found: found[0].lower(), text)


class AccountCodes(msgspec.Struct, frozen=True, kw_only=True):
    receivable: AccountCode | None = None
    """What customers owe, less what they have paid that is unapplied."""
    bank: AccountCode | None = None
    """Money received and paid back."""
    usage_revenue: AccountCode | None = None
    """Usage and adjustments, after a plan's allowance, discounts and minimum."""
    fee_revenue: AccountCode | None = None
    """The fees of plans."""
    tax_payable: AccountCode | None = None
    """The tax on invoices."""
    customer_credit: AccountCode | None = None
    """Bought credit that is not used yet, which is a liability."""
    promotions: AccountCode | None = None
    """Granted credit that has paid an invoice."""
    expired_credit: AccountCode | None = None
    """The income from bought credit that expired."""
    bad_debt: AccountCode | None = None
    """What was written off."""
    provider_cost: AccountCode | None = None
    """What providers charge for the usage."""
    provider_payable: AccountCode | None = None
    """What is owed to providers."""

    def __post_init__(self) -> None:
        for name, code in msgspec.structs.asdict(self).items():
            if code and not (code.isprintable() and code == code.strip()):
                raise Invalid(f'accounts.{name} must be one line of text with no space at its ends, such as "4000".')


class Limits(msgspec.Struct, frozen=True, kw_only=True):
    header_bytes: Count = 64 * 2**10
    """The size of a request's headers. Beyond it the answer is a 400, and the connection closes."""
    body_bytes: Count = 64 * 2**20
    """The size of a proxied request's body. Beyond it the answer is a 413."""
    upload_bytes: Count = 512 * 2**20
    """The size of an upload, such as a multipart body. Beyond it the answer is a 413."""
    spool_bytes: Count = 4 * 2**30
    """The disk space for one worker's uploads, at least twice `upload_bytes`. A key gets half of what others leave."""
    event_bytes: Count = 32 * 2**20
    """The size of one event of a stream. Beyond it the stream ends with an error, and what came before is charged."""
    answer_bytes: Count = 512 * 2**20
    """The size of an answer that is not streamed. Beyond it the answer is a 502, flagged `usage_unknown`."""
    open_requests: Count = 10_000
    """Open requests on one worker. Beyond it the busiest keys get a 503, and at half as many again all keys do."""
    send_request_s: Seconds = 120
    """How long a client may take to send its headers, and then again to send its body."""
    stalled_client_s: Seconds = 60
    """How long a client may read nothing before it is treated as disconnected."""
    idle_socket_s: Seconds = 7200
    """How long a WebSocket may carry no message in either direction before it is closed."""
    api_body_bytes: Count = 8 * 2**20
    """The size of a body sent to the API. Beyond it the answer is a 413."""
    report_rows: Count = 100_000
    """The rows in one report. Beyond it the answer is a 400."""
    failed_sign_ins_per_minute: Count = 10
    """Failed sign-ins to the dashboard from one address, on each worker. Beyond it the answer is a 429."""


class Config(msgspec.Struct, frozen=True, kw_only=True):
    data_dir: str = "metering-data"
    """The folder of the journal and the SQLite file. A relative path starts at the settings file."""
    database_url: str | None = None
    """Such as `postgresql://user@host/metering`, with the encoding UTF8. By default, SQLite in `data_dir`."""
    archive_dir: str | None = None
    """The folder of [archives](../archives.md). The API and the dashboard archive only to it."""
    currency: str = "USD"
    """An ISO 4217 code, fixed once the ledger has an entry, credit or a plan. Any but USD needs an exchange rate."""
    timezone: str = "UTC"
    """Where days and months begin, for budgets, reports and invoices. It is fixed together with the currency."""
    shutdown_grace_s: Annotated[float, Meta(ge=0, le=7 * 86_400)] = 30
    """How long streams may continue after SIGTERM."""
    lease_s: Annotated[float, Meta(ge=1, le=86_400)] = 30
    """How long a silent replica's open requests wait before another replica settles them."""
    key_copy_max_age_s: Annotated[float, Meta(ge=0, le=366 * 86_400)] = 3600
    """How long after it last ran a server may start from its copy of keys, while PostgreSQL is down. 0 keeps none."""
    poll_s: Seconds = 60
    """How often an upstream is asked about each batch or background response, until it has ended."""
    cors_origins: tuple[str, ...] = ()
    """Origins whose pages may call the proxy and the API."""
    end_user_header: HeaderName = "X-Metering-User"
    """The header that names the end user. It is not forwarded."""
    log_format: Literal["text", "json", "off"] = "text"
    """The format of the line logged for each request, or `off` for none. `serve --json` also gives JSON."""
    seller: Seller | None = None
    """Who issues the invoices. Without a seller, an invoice is titled a statement."""
    invoices: Invoices = Invoices()
    """The numbering and the fonts of invoices."""
    email: Email | None = None
    """The mail server through which invoices are sent."""
    oidc: Oidc | None = None
    """[Single sign-on](../sign-in.md#single-sign-on) to the dashboard, by OpenID Connect."""
    accounts: AccountCodes = AccountCodes()
    """Your codes for the accounting journal, Xero and QuickBooks. In the journal, an account with none has its name."""
    limits: Limits = Limits()
    """Limits on sizes, counts and times."""
    upstreams: tuple[Upstream, ...] = ()
    """A request goes to the first upstream whose `models` match, among those that its key may use."""

    def __post_init__(self) -> None:
        parse_zone(self.timezone, "timezone")
        names = [upstream.name for upstream in self.upstreams]
        for name in names:
            if names.count(name) > 1:
                raise Invalid(f'Two upstreams are named "{name}". Give each a name of its own.')

    def poll_ms(self, upstream: str) -> int:
        own = (each.poll_s for each in self.upstreams if each.name == upstream)
        return round((next(own, None) or self.poll_s) * 1000)

    @property
    def database(self) -> str:
        return self.database_url or f"sqlite:///{Path(self.data_dir, 'metering.db')}"


def load_config(path: Path | None = None, *, upstream: str | None = None) -> Config:
    """Reads `path`, or `metering.toml` if there is one. The environment and `upstream` override the file."""
    if path is None and DEFAULT_FILE.is_file():
        path = DEFAULT_FILE
    config = _read(path) if path else Config()
    # A relative path in the file means the same place from whichever directory a command runs.
    folder = (path.parent if path else Path()).absolute()
    data_dir = folder / Path(config.data_dir).expanduser()
    fonts = tuple(str(folder / Path(font).expanduser()) for font in config.invoices.fonts)
    upstreams = tuple(_resolve_tokenizer(one, folder) for one in config.upstreams)
    return msgspec.structs.replace(
        config,
        data_dir=str(Path(os.environ.get("METERING_DATA_DIR") or data_dir).absolute()),
        archive_dir=config.archive_dir and str(folder / local_folder(config.archive_dir, "archive_dir")),
        database_url=os.environ.get("METERING_DATABASE_URL") or config.database_url,
        currency=_currency(config.currency),
        seller=config.seller and _with_country_code(config.seller),
        invoices=msgspec.structs.replace(config.invoices, fonts=fonts),
        upstreams=(_upstream_from_flag(upstream),) if upstream else upstreams,
    )


def _read(path: Path) -> Config:
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        _refuse_unknown(document, msgspec.inspect.type_info(Config), "")
        return msgspec.convert(document, Config)
    except OSError as error:
        raise Invalid(f"{path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise Invalid(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, msgspec.ValidationError, Invalid) as error:
        cause = str(error)
        for pattern, words in _PATTERNS_IN_WORDS.items():
            cause = cause.replace(f"`str` matching regex {pattern!r}", words)
        raise Invalid(f"{path}: {cause.replace('`$.', '`')}") from None


def _refuse_unknown(value: Any, expected: msgspec.inspect.Type, where: str) -> None:
    """Names a misspelt setting or choice, and the nearest right one."""
    match expected, value:
        case msgspec.inspect.UnionType(types=options), _:
            for option in options:
                _refuse_unknown(value, option, where)
        case msgspec.inspect.VarTupleType(item_type=item_type), list():
            for item in value:
                _refuse_unknown(item, item_type, where)
        case msgspec.inspect.VarTupleType(), dict():
            raise Invalid(f"Write [[{where.rstrip('.')}]], with two brackets on each side.")
        case msgspec.inspect.VarTupleType(), str():
            raise Invalid(f'{where.rstrip(".")} is a list. Write it as ["{value[:40]}"].')
        case msgspec.inspect.LiteralType(values=choices), _ if value not in choices:
            raise Invalid(f'{where.rstrip(".")} is "{value}", and must be one of: {", ".join(map(str, choices))}.')
        case msgspec.inspect.StructType(fields=fields), dict():
            known = {field.encode_name: field.type for field in fields}
            for name, item in value.items():
                if name not in known:
                    raise Invalid(f'"{where}{name}" is not a setting. {_suggestion(name, list(known), where)}')
                _refuse_unknown(item, known[name], f"{where}{name}.")


def _suggestion(name: str, known: list[str], where: str) -> str:
    if where and name in Config.__struct_fields__:
        return "It belongs at the top of the file, above the first [table]."
    if not where and name in Upstream.__struct_fields__:
        return "It belongs under [[upstreams]]."
    return f'The nearest is "{where}{difflib.get_close_matches(name.lower(), known, n=1, cutoff=0)[0]}".'


def _currency(code: str) -> str:
    import iso4217

    try:
        return str(iso4217.Currency(code.upper()).code)
    except ValueError:
        raise Invalid(f'currency: "{code}" is not an ISO 4217 code such as USD or EUR.') from None


def _with_country_code(seller: Seller) -> Seller:
    """`Seller` does not check it, since a document's copy must stay readable after ISO withdraws a code."""
    return msgspec.structs.replace(seller, country=parse_country(seller.country, "seller.country"))


def _resolve_tokenizer(upstream: Upstream, folder: Path) -> Upstream:
    """A name with a slash means a folder if that folder exists, and otherwise a Hugging Face model."""
    name = upstream.tokenizer or ""
    if "/" in name and (found := folder / Path(name).expanduser()).is_dir():
        return msgspec.structs.replace(upstream, tokenizer=str(found))
    return upstream


def _upstream_from_flag(url: str) -> Upstream:
    key_env = UPSTREAM_KEY_ENV if os.environ.get(UPSTREAM_KEY_ENV) else None
    return Upstream(name="default", base_url=url, api_key_env=key_env)

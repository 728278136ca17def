SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
CREATE FUNCTION public.refuse_change() RETURNS trigger
    LANGUAGE plpgsql
    AS $$ BEGIN RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ' is append-only'; END $$;
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE public.accepted_differences (
    entry_id bigint NOT NULL,
    period text NOT NULL,
    scope text NOT NULL,
    upstreams text NOT NULL,
    cause text NOT NULL,
    currency text NOT NULL,
    amount_nanos numeric(38,0) NOT NULL
);
CREATE TABLE public.access_tokens (
    id text NOT NULL,
    digest bytea NOT NULL,
    hint text NOT NULL,
    name text NOT NULL,
    role text NOT NULL,
    customer_id text,
    created_at_ms bigint NOT NULL,
    revoked_at_ms bigint
);
CREATE TABLE public.alembic_version (
    version_num character varying(32) NOT NULL
);
CREATE TABLE public.api_keys (
    id text NOT NULL,
    digest bytea NOT NULL,
    hint text NOT NULL,
    adopted boolean NOT NULL,
    name text NOT NULL,
    customer_id text NOT NULL,
    tags text NOT NULL,
    models text NOT NULL,
    upstreams text NOT NULL,
    requests_per_minute integer,
    max_concurrent integer,
    created_at_ms bigint NOT NULL,
    expires_at_ms bigint,
    revoked_at_ms bigint
);
CREATE TABLE public.balance_months (
    customer_id text NOT NULL,
    start_ms bigint NOT NULL,
    bought_nanos numeric(38,0) NOT NULL,
    granted_nanos numeric(38,0) NOT NULL,
    used_nanos numeric(38,0) NOT NULL,
    refunded_nanos numeric(38,0) NOT NULL,
    billed_nanos numeric(38,0) NOT NULL
);
CREATE TABLE public.books (
    id integer NOT NULL,
    ledger_id text NOT NULL,
    last_entry_id bigint NOT NULL,
    closed_until_ms bigint NOT NULL,
    currency text NOT NULL,
    timezone text NOT NULL
);
CREATE TABLE public.budget_totals (
    budget_id text NOT NULL,
    period_start_ms bigint NOT NULL,
    spent_nanos numeric(38,0) NOT NULL
);
CREATE TABLE public.budgets (
    id text NOT NULL,
    name text,
    key_id text,
    customer_id text,
    limit_nanos numeric(38,0) NOT NULL,
    period text NOT NULL,
    hard boolean NOT NULL,
    alert_percents text NOT NULL,
    counts_from_ms bigint NOT NULL,
    created_at_ms bigint NOT NULL
);
CREATE TABLE public.credits (
    number bigint NOT NULL,
    id text NOT NULL,
    customer_id text NOT NULL,
    kind text NOT NULL,
    amount_nanos numeric(38,0) NOT NULL,
    reason text,
    alert_below_nanos numeric(38,0),
    booked_at_ms bigint NOT NULL,
    created_at_ms bigint NOT NULL,
    from_invoice boolean NOT NULL
);
CREATE SEQUENCE public.credits_number_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.credits_number_seq OWNED BY public.credits.number;
CREATE TABLE public.customers (
    id text NOT NULL,
    name text NOT NULL,
    address text,
    email text,
    prepaid boolean NOT NULL,
    tax_id text,
    tax_percent text NOT NULL,
    tax_note text,
    payment_days integer NOT NULL
);
CREATE TABLE public.end_users (
    id bigint NOT NULL,
    digest bytea,
    text text
);
CREATE SEQUENCE public.end_users_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.end_users_id_seq OWNED BY public.end_users.id;
CREATE TABLE public.entries (
    id bigint NOT NULL,
    kind text NOT NULL,
    request_id text,
    revision integer NOT NULL,
    record_id text,
    key_id text,
    customer_id text NOT NULL,
    upstream text,
    provider text,
    protocol text,
    requested_model text,
    model text,
    service_tier text,
    upstream_response_id text,
    status integer,
    stream boolean NOT NULL,
    started_at_ms bigint NOT NULL,
    settled_at_ms bigint NOT NULL,
    booked_at_ms bigint NOT NULL,
    first_token_ms bigint,
    outcome text,
    usage_source text NOT NULL,
    flags text NOT NULL,
    uncached_input_tokens bigint NOT NULL,
    cache_read_tokens bigint NOT NULL,
    cache_write_tokens bigint NOT NULL,
    output_tokens bigint NOT NULL,
    reasoning_tokens bigint NOT NULL,
    details text,
    cost_nanos numeric(38,0),
    amount_nanos numeric(38,0),
    reported_cost text,
    cost_rates_id bigint,
    sell_rates_id bigint,
    tag_set_id bigint,
    end_user_id bigint,
    corrects bigint,
    reason text,
    category text
);
CREATE TABLE public.entry_blocks (
    block bigint NOT NULL,
    earliest_ms bigint NOT NULL,
    latest_ms bigint NOT NULL
);
CREATE TABLE public.exchange_rates (
    id bigint NOT NULL,
    currency text NOT NULL,
    ledger_currency text NOT NULL,
    rate text NOT NULL,
    effective_from_ms bigint NOT NULL,
    created_at_ms bigint NOT NULL
);
CREATE SEQUENCE public.exchange_rates_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.exchange_rates_id_seq OWNED BY public.exchange_rates.id;
CREATE TABLE public.first_run (
    id integer NOT NULL,
    at_ms bigint NOT NULL
);
CREATE TABLE public.holds (
    request_id text NOT NULL,
    worker_id text NOT NULL,
    key_id text NOT NULL,
    customer_id text NOT NULL,
    started_at_ms bigint NOT NULL,
    amount_nanos numeric(38,0) NOT NULL
);
CREATE TABLE public.invoice_runs (
    period text NOT NULL,
    finished_at_ms bigint NOT NULL
);
CREATE TABLE public.invoices (
    "position" bigint NOT NULL,
    number text NOT NULL,
    series text NOT NULL,
    sequence bigint NOT NULL,
    kind text NOT NULL,
    customer_id text NOT NULL,
    period text NOT NULL,
    issued_at_ms bigint NOT NULL,
    due_at_ms bigint NOT NULL,
    currency text NOT NULL,
    seller text,
    buyer text NOT NULL,
    lines text NOT NULL,
    exact_nanos numeric(38,0) NOT NULL,
    estimated_nanos numeric(38,0) NOT NULL,
    unpriced_requests bigint NOT NULL,
    subtotal_nanos numeric(38,0) NOT NULL,
    credit_applied_nanos numeric(38,0) NOT NULL,
    grants_applied_nanos numeric(38,0) NOT NULL,
    tax_percent text NOT NULL,
    tax_nanos numeric(38,0) NOT NULL,
    tax_note text,
    total_nanos numeric(38,0) NOT NULL,
    credit_note_id text,
    corrects text,
    reason text
);
CREATE TABLE public.open_requests (
    request_id text NOT NULL,
    worker_id text NOT NULL,
    started_at_ms bigint NOT NULL,
    record text NOT NULL
);
CREATE TABLE public.period_digests (
    period text NOT NULL,
    entries bigint NOT NULL,
    sha256 text NOT NULL
);
CREATE TABLE public.periods (
    period text NOT NULL,
    closed_at_ms bigint NOT NULL,
    overridden text NOT NULL
);
CREATE TABLE public.price_withdrawals (
    id bigint NOT NULL,
    price_id bigint NOT NULL,
    effective_from_ms bigint NOT NULL,
    created_at_ms bigint NOT NULL
);
CREATE SEQUENCE public.price_withdrawals_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.price_withdrawals_id_seq OWNED BY public.price_withdrawals.id;
CREATE TABLE public.prices (
    id bigint NOT NULL,
    side text NOT NULL,
    model text NOT NULL,
    customer_id text,
    upstream text,
    service_tier text,
    above_input_tokens bigint,
    currency text NOT NULL,
    rates text NOT NULL,
    markup_percent text,
    effective_from_ms bigint NOT NULL,
    created_at_ms bigint NOT NULL
);
CREATE SEQUENCE public.prices_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.prices_id_seq OWNED BY public.prices.id;
CREATE TABLE public.rate_windows (
    key_id text NOT NULL,
    seconds text NOT NULL
);
CREATE TABLE public.rates (
    id bigint NOT NULL,
    digest bytea,
    text text
);
CREATE SEQUENCE public.rates_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.rates_id_seq OWNED BY public.rates.id;
CREATE TABLE public.rollup_tag_days (
    start_ms bigint NOT NULL,
    key_id text NOT NULL,
    customer_id text NOT NULL,
    tag_set_id bigint NOT NULL,
    end_user_id bigint NOT NULL,
    requests bigint NOT NULL,
    uncached_input_tokens bigint NOT NULL,
    cache_read_tokens bigint NOT NULL,
    cache_write_tokens bigint NOT NULL,
    output_tokens bigint NOT NULL,
    reasoning_tokens bigint NOT NULL,
    unpriced_requests bigint NOT NULL,
    cost_nanos numeric(38,0) NOT NULL,
    amount_nanos numeric(38,0) NOT NULL,
    estimated_amount_nanos numeric(38,0) NOT NULL
);
CREATE TABLE public.tag_sets (
    id bigint NOT NULL,
    digest bytea,
    text text
);
CREATE VIEW public.report_daily_tags AS
 SELECT to_timestamp((((r.start_ms)::numeric / 1000.0))::double precision) AS day_starts_at,
    r.start_ms AS day_starts_at_ms,
    NULLIF(r.key_id, ''::text) AS key_id,
    NULLIF(r.customer_id, ''::text) AS customer_id,
    (COALESCE(t.text, '{}'::text))::jsonb AS tags,
    u.text AS end_user,
    r.requests,
    r.uncached_input_tokens,
    r.cache_read_tokens,
    r.cache_write_tokens,
    r.output_tokens,
    r.reasoning_tokens,
    r.unpriced_requests,
    ( SELECT books.currency
           FROM public.books) AS currency,
    ((r.cost_nanos * 0.000000001))::numeric(38,9) AS cost,
    ((r.amount_nanos * 0.000000001))::numeric(38,9) AS amount,
    r.cost_nanos,
    r.amount_nanos,
    ((r.estimated_amount_nanos * 0.000000001))::numeric(38,9) AS estimated_amount
   FROM ((public.rollup_tag_days r
     LEFT JOIN public.tag_sets t ON ((t.id = r.tag_set_id)))
     LEFT JOIN public.end_users u ON ((u.id = r.end_user_id)));
CREATE TABLE public.rollup_model_days (
    start_ms bigint NOT NULL,
    key_id text NOT NULL,
    customer_id text NOT NULL,
    model text NOT NULL,
    upstream text NOT NULL,
    protocol text NOT NULL,
    service_tier text NOT NULL,
    kind text NOT NULL,
    outcome text NOT NULL,
    usage_source text NOT NULL,
    flags text NOT NULL,
    cost_rates_id bigint NOT NULL,
    sell_rates_id bigint NOT NULL,
    requests bigint NOT NULL,
    uncached_input_tokens bigint NOT NULL,
    cache_read_tokens bigint NOT NULL,
    cache_write_tokens bigint NOT NULL,
    output_tokens bigint NOT NULL,
    reasoning_tokens bigint NOT NULL,
    unpriced_requests bigint NOT NULL,
    cost_nanos numeric(38,0) NOT NULL,
    amount_nanos numeric(38,0) NOT NULL,
    estimated_amount_nanos numeric(38,0) NOT NULL
);
CREATE VIEW public.report_daily_usage AS
 SELECT to_timestamp((((r.start_ms)::numeric / 1000.0))::double precision) AS day_starts_at,
    r.start_ms AS day_starts_at_ms,
    NULLIF(r.key_id, ''::text) AS key_id,
    NULLIF(r.customer_id, ''::text) AS customer_id,
    NULLIF(r.model, ''::text) AS model,
    NULLIF(r.upstream, ''::text) AS upstream,
    NULLIF(r.protocol, ''::text) AS protocol,
    NULLIF(r.service_tier, ''::text) AS service_tier,
    NULLIF(r.outcome, ''::text) AS outcome,
    r.kind,
    r.usage_source,
    r.flags,
    r.requests,
    r.uncached_input_tokens,
    r.cache_read_tokens,
    r.cache_write_tokens,
    r.output_tokens,
    r.reasoning_tokens,
    r.unpriced_requests,
    ( SELECT books.currency
           FROM public.books) AS currency,
    ((r.cost_nanos * 0.000000001))::numeric(38,9) AS cost,
    ((r.amount_nanos * 0.000000001))::numeric(38,9) AS amount,
    r.cost_nanos,
    r.amount_nanos,
    ((r.estimated_amount_nanos * 0.000000001))::numeric(38,9) AS estimated_amount
   FROM public.rollup_model_days r;
CREATE VIEW public.report_entries AS
 SELECT r.id,
    r.kind,
    r.request_id,
    r.key_id,
    r.customer_id,
    r.upstream,
    r.protocol,
    r.requested_model,
    r.model,
    r.service_tier,
    r.status,
    r.stream,
    to_timestamp((((r.started_at_ms)::numeric / 1000.0))::double precision) AS started_at,
    to_timestamp((((r.settled_at_ms)::numeric / 1000.0))::double precision) AS settled_at,
    to_timestamp((((r.booked_at_ms)::numeric / 1000.0))::double precision) AS booked_at,
    r.booked_at_ms,
    r.first_token_ms,
    r.outcome,
    r.usage_source,
    r.flags,
        CASE
            WHEN (r.kind = ANY (ARRAY['usage'::text, 'replacement'::text])) THEN 1
            WHEN (r.kind = 'reversal'::text) THEN '-1'::integer
            ELSE 0
        END AS requests,
    r.uncached_input_tokens,
    r.cache_read_tokens,
    r.cache_write_tokens,
    r.output_tokens,
    r.reasoning_tokens,
    ( SELECT books.currency
           FROM public.books) AS currency,
    ((r.cost_nanos * 0.000000001))::numeric(38,9) AS cost,
    ((r.amount_nanos * 0.000000001))::numeric(38,9) AS amount,
    r.cost_nanos,
    r.amount_nanos,
    (COALESCE(t.text, '{}'::text))::jsonb AS tags,
    u.text AS end_user,
    r.corrects,
    r.reason,
    r.category
   FROM ((public.entries r
     LEFT JOIN public.tag_sets t ON ((t.id = r.tag_set_id)))
     LEFT JOIN public.end_users u ON ((u.id = r.end_user_id)));
CREATE TABLE public.rollup_key_days (
    start_ms bigint NOT NULL,
    key_id text NOT NULL,
    customer_id text NOT NULL,
    requests bigint NOT NULL,
    uncached_input_tokens bigint NOT NULL,
    cache_read_tokens bigint NOT NULL,
    cache_write_tokens bigint NOT NULL,
    output_tokens bigint NOT NULL,
    reasoning_tokens bigint NOT NULL,
    unpriced_requests bigint NOT NULL,
    cost_nanos numeric(38,0) NOT NULL,
    amount_nanos numeric(38,0) NOT NULL,
    estimated_amount_nanos numeric(38,0) NOT NULL
);
CREATE TABLE public.rollup_key_hours (
    start_ms bigint NOT NULL,
    key_id text NOT NULL,
    customer_id text NOT NULL,
    requests bigint NOT NULL,
    uncached_input_tokens bigint NOT NULL,
    cache_read_tokens bigint NOT NULL,
    cache_write_tokens bigint NOT NULL,
    output_tokens bigint NOT NULL,
    reasoning_tokens bigint NOT NULL,
    unpriced_requests bigint NOT NULL,
    cost_nanos numeric(38,0) NOT NULL,
    amount_nanos numeric(38,0) NOT NULL,
    estimated_amount_nanos numeric(38,0) NOT NULL
);
CREATE TABLE public.set_aside (
    id text NOT NULL,
    set_aside_at_ms bigint NOT NULL,
    started_at_ms bigint,
    request_id text,
    reason text NOT NULL,
    record bytea NOT NULL
);
CREATE TABLE public.stripe_objects (
    mode text NOT NULL,
    kind text NOT NULL,
    our_id text NOT NULL,
    stripe_id text NOT NULL,
    linked_at_ms bigint NOT NULL
);
CREATE SEQUENCE public.tag_sets_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.tag_sets_id_seq OWNED BY public.tag_sets.id;
CREATE TABLE public.tag_values (
    tag_set_id bigint NOT NULL,
    name text NOT NULL,
    value text NOT NULL
);
CREATE TABLE public.versions (
    name text NOT NULL,
    number bigint NOT NULL
);
CREATE TABLE public.webhook_deliveries (
    id bigint NOT NULL,
    webhook_id text NOT NULL,
    event_id text NOT NULL,
    state text NOT NULL,
    next_attempt_at_ms bigint,
    attempts text NOT NULL
);
CREATE SEQUENCE public.webhook_deliveries_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.webhook_deliveries_id_seq OWNED BY public.webhook_deliveries.id;
CREATE TABLE public.webhook_events (
    id text NOT NULL,
    type text NOT NULL,
    once_digest bytea NOT NULL,
    body text NOT NULL,
    created_at_ms bigint NOT NULL
);
CREATE TABLE public.webhooks (
    id text NOT NULL,
    url text NOT NULL,
    events text NOT NULL,
    enabled boolean NOT NULL,
    secret text NOT NULL,
    previous_secret text,
    rotated_at_ms bigint,
    created_at_ms bigint NOT NULL
);
CREATE TABLE public.workers (
    id text NOT NULL,
    host text NOT NULL,
    lease_until_ms bigint NOT NULL,
    caught_up_to_ms bigint NOT NULL,
    backlog_bytes bigint NOT NULL
);
ALTER TABLE ONLY public.credits ALTER COLUMN number SET DEFAULT nextval('public.credits_number_seq'::regclass);
ALTER TABLE ONLY public.end_users ALTER COLUMN id SET DEFAULT nextval('public.end_users_id_seq'::regclass);
ALTER TABLE ONLY public.exchange_rates ALTER COLUMN id SET DEFAULT nextval('public.exchange_rates_id_seq'::regclass);
ALTER TABLE ONLY public.price_withdrawals ALTER COLUMN id SET DEFAULT nextval('public.price_withdrawals_id_seq'::regclass);
ALTER TABLE ONLY public.prices ALTER COLUMN id SET DEFAULT nextval('public.prices_id_seq'::regclass);
ALTER TABLE ONLY public.rates ALTER COLUMN id SET DEFAULT nextval('public.rates_id_seq'::regclass);
ALTER TABLE ONLY public.tag_sets ALTER COLUMN id SET DEFAULT nextval('public.tag_sets_id_seq'::regclass);
ALTER TABLE ONLY public.webhook_deliveries ALTER COLUMN id SET DEFAULT nextval('public.webhook_deliveries_id_seq'::regclass);
INSERT INTO public.access_tokens VALUES ('tok_63db8c229430a3db5b2', '\x4ae23cefe2588a99c9c14746515a5c4266f901d28afa6cc51baa2d9e81bddf83', '...2ead', 'admin', 'admin', NULL, 1756713601024, NULL);
INSERT INTO public.access_tokens VALUES ('tok_63db8c26617ddf30c27', '\x6ac0c0e2dadf830b281189af9936bd747feeec1ef156dc359415e9f3ff276ec6', '...315e', 'portal', 'reader', 'globex', 1756713605011, NULL);
INSERT INTO public.alembic_version VALUES ('0008');
INSERT INTO public.api_keys VALUES ('key_63db8c2644252fb9d60', '\x8a169bc035cabc226451851656c7e17da785447c79874a4c4c8ba7230cc05e66', '...def8', false, 'First key', 'default', '{}', '[]', '[]', NULL, NULL, 1756713604891, NULL, NULL);
INSERT INTO public.api_keys VALUES ('key_63db8c266379ccd4d9c', '\x5f9e44f9a3e63bbe5e0192a7f500e0d42dceacea818d6bd691dc67e617141e3b', '...a60f', false, 'search', 'acme', '{"team":"search"}', '["m","routed","gpt-*"]', '["mock"]', NULL, NULL, 1756713605019, NULL, NULL);
INSERT INTO public.api_keys VALUES ('key_63db8c266593f5c25d0', '\x2f66a403a5144aa53b4fb1ba5d5438b0019f3141bbea03c8e57ee9467f40564e', '...ex', true, 'agent', 'globex', '{}', '[]', '[]', 600, 5, 1756713605028, NULL, NULL);
INSERT INTO public.api_keys VALUES ('key_63db8c266785226e4bf', '\x4e5bef2e831a0108aab5fbd309905855bda3e400f6de297d29081b6d64f2dbd0', '...c929', false, 'revoked', 'acme', '{}', '[]', '[]', NULL, NULL, 1756713605036, 4102441200000, 1756713605044);
INSERT INTO public.balance_months VALUES ('globex', 1756677600000, 100000000000, 5000000000, 15081250000, 0, 0);
INSERT INTO public.balance_months VALUES ('acme', 1756677600000, 0, 2500000000, 35768852800, 0, 0);
INSERT INTO public.balance_months VALUES ('acme', 1759269600000, 0, 0, -1840000000, 0, 29268852800);
INSERT INTO public.balance_months VALUES ('globex', 1759269600000, 0, 0, 4500000, 20000000000, 0);
INSERT INTO public.books VALUES (1, 'b6b0132e', 31, 1759269600000, 'EUR', 'Europe/Berlin');
INSERT INTO public.budget_totals VALUES ('lifetime', 0, 33928852800);
INSERT INTO public.budget_totals VALUES ('monthly', 1756677600000, 15035250000);
INSERT INTO public.budget_totals VALUES ('monthly', 1759269600000, 4500000);
INSERT INTO public.budgets VALUES ('lifetime', NULL, NULL, 'acme', 900000000000, 'total', false, '[]', 0, 1756713605080);
INSERT INTO public.budgets VALUES ('monthly', NULL, 'key_63db8c266593f5c25d0', NULL, 50000000000, 'month', true, '[]', 1756677600000, 1756713605096);
INSERT INTO public.credits VALUES (1, 'bought', 'globex', 'purchase', 100000000000, NULL, 10000000000, 1756713605109, 1756713605109, false);
INSERT INTO public.credits VALUES (2, 'welcome', 'globex', 'grant', 5000000000, 'Welcome', 21000000000, 1756713605116, 1756713605117, false);
INSERT INTO public.credits VALUES (3, 'trial', 'acme', 'grant', 2500000000, NULL, 500000000, 1756713605124, 1756713605124, false);
INSERT INTO public.credits VALUES (4, 'INV-000001', 'acme', 'billed', 33268852800, 'Invoice INV-000001', NULL, 1759395600829, 1759395600829, true);
INSERT INTO public.credits VALUES (5, 'CN-000001', 'acme', 'billed', -4000000000, 'Credit note CN-000001', NULL, 1759395600875, 1759395600875, true);
INSERT INTO public.credits VALUES (6, 'returned', 'globex', 'refund', 20000000000, NULL, NULL, 1759395600889, 1759395600889, false);
INSERT INTO public.customers VALUES ('default', 'Default', NULL, NULL, false, NULL, '0', NULL, 30);
INSERT INTO public.customers VALUES ('acme', 'Acme Köln GmbH', 'Domplatz 1', NULL, false, 'DE1', '19', NULL, 30);
INSERT INTO public.customers VALUES ('globex', 'Globex, Inc.', NULL, 'ap@globex.example', true, NULL, '0', NULL, 30);
INSERT INTO public.end_users VALUES (1, '\xc6a12698582fc1104ea24107a2d7268145ff06ef859707729d01fd060897f067', 'Zoë');
INSERT INTO public.end_users VALUES (2, NULL, NULL);
INSERT INTO public.entries VALUES (1, 'usage', 'req_1996690f51d52137a947541f90c', 0, NULL, 'key_63db8c266379ccd4d9c', 'acme', 'mock', 'openai', 'openai-chat', 'm', 'm', NULL, 'answer-1', 200, true, 1758362400029, 1758362400035, 1758362400029, 6, 'completed', 'provider', '', 1000, 0, 0, 100, 0, NULL, 10800000, 12960000, NULL, 1, 2, 1, 1, NULL, NULL, NULL);
INSERT INTO public.entries VALUES (2, 'usage', 'evt:key_63db8c266379ccd4d9c:full', 0, 'event:a75e15f230049e456cf61e4a77d723da', 'key_63db8c266379ccd4d9c', 'acme', 'mock', 'openai', 'openai-chat', 'm', 'm', 'flex', NULL, NULL, false, 1757505600000, 1758362400099, 1757505600000, NULL, 'completed', 'imported', 'partly_priced', 2000000, 300000, 40000, 500001, 6000, '{"web_searches":7,"cache_write_1h_tokens":800,"input_audio_tokens":90}', 48808170000, 58569804000, NULL, 1, 2, 2, 1, NULL, NULL, NULL);
INSERT INTO public.entries VALUES (3, 'usage', 'evt:key_63db8c266379ccd4d9c:listed', 0, 'event:61145987dcdce8ce2f75579a04ea7ee7', 'key_63db8c266379ccd4d9c', 'acme', NULL, 'openai', NULL, 'gpt-4o', 'gpt-4o', NULL, NULL, NULL, false, 1757592000000, 1758362400099, 1757592000000, NULL, 'completed', 'imported', '', 0, 0, 0, 70000, 0, NULL, 630000000, 756000000, NULL, 3, 4, 3, 2, NULL, NULL, NULL);
INSERT INTO public.entries VALUES (4, 'usage', 'evt:key_63db8c266593f5c25d0:prepaid', 0, 'event:d9d978e3605290c921437de6f361ae17', 'key_63db8c266593f5c25d0', 'globex', NULL, 'openai', NULL, 'm', 'm', NULL, NULL, NULL, false, 1757678400000, 1758362400099, 1757678400000, NULL, 'completed', 'imported', '', 0, 0, 0, 1000000, 0, NULL, 90000000000, 15001000000, NULL, 1, 5, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.entries VALUES (5, 'usage', 'evt:key_63db8c266593f5c25d0:august', 0, 'event:a309231c6e361f401f882ffeaff0317f', 'key_63db8c266593f5c25d0', 'globex', NULL, 'openai', NULL, 'm', 'm', NULL, NULL, NULL, false, 1756555200000, 1758362400099, 1756677600000, NULL, 'completed', 'imported', '', 0, 0, 0, 3000, 0, NULL, 270000000, 46000000, NULL, 1, 5, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.entries VALUES (6, 'usage', 'evt:key_63db8c266379ccd4d9c:unpriced', 0, 'event:f91e85dd95ee10d72f377fbb05a9b32a', 'key_63db8c266379ccd4d9c', 'acme', NULL, 'openai', NULL, 'home-made', 'home-made', NULL, NULL, NULL, false, 1757764800000, 1758362400099, 1757764800000, NULL, 'completed', 'imported', 'unpriced', 0, 0, 0, 500, 0, NULL, NULL, NULL, NULL, NULL, NULL, 3, NULL, NULL, NULL, NULL);
INSERT INTO public.entries VALUES (7, 'usage', 'req_1996690f52463856445336c0187', 0, NULL, 'key_63db8c266379ccd4d9c', 'acme', 'mock', 'openai', 'openai-chat', 'routed', 'm-0901', 'flex', 'answer-1', 200, false, 1758362400036, 1758362400042, 1758362400036, 6, 'completed', 'provider', 'doubtful_usage', 900, 0, 0, 80, 30, NULL, 11250000, 13500000, '0.0125', 6, 7, 3, NULL, NULL, NULL, NULL);
INSERT INTO public.entries VALUES (8, 'usage', 'req_1996690f52d485d3ee1318a42f5', 0, NULL, 'key_63db8c266379ccd4d9c', 'acme', 'mock', 'openai', 'anthropic-messages', 'm', 'm', NULL, 'answer-1', 200, false, 1758362400045, 1758362400050, 1758362400045, 5, 'completed', 'provider', '', 700, 5000, 400, 60, 0, '{"cache_write_1h_tokens":300,"web_searches":2}', 26865000, 32238000, NULL, 1, 2, 3, NULL, NULL, NULL, NULL);
INSERT INTO public.entries VALUES (9, 'usage', 'req_1996690f53390199f1ca899d8f8', 0, NULL, 'key_63db8c266379ccd4d9c', 'acme', 'mock', 'openai', 'openai-chat', 'm', 'm', NULL, NULL, 429, false, 1758362400051, 1758362400052, 1758362400051, NULL, 'upstream_error', 'none', '', 0, 0, 0, 0, 0, NULL, 0, 0, NULL, NULL, NULL, 3, NULL, NULL, NULL, NULL);
INSERT INTO public.entries VALUES (10, 'usage', 'req_1996690f53a31a9e812d3a65f02', 0, NULL, 'key_63db8c266593f5c25d0', 'globex', 'mock', 'openai', 'openai-chat', 'm', 'm', NULL, 'answer-1', 200, true, 1758362400058, 1758362400073, 1758362400058, 15, 'completed', 'provider', '', 1000, 0, 0, 100, 0, NULL, 10800000, 4500000, NULL, 1, 5, 4, 1, NULL, NULL, NULL);
INSERT INTO public.entries VALUES (11, 'usage', 'req_1996690f54a839703124c656025', 0, NULL, 'key_63db8c266593f5c25d0', 'globex', 'mock', 'openai', 'openai-chat', 'm', 'm-0901', 'flex', 'answer-1', 200, false, 1758362400074, 1758362400078, 1758362400074, 4, 'completed', 'provider', 'doubtful_usage', 900, 0, 0, 80, 30, NULL, 8820000, 4000000, '0.0125', 1, 5, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.entries VALUES (12, 'usage', 'req_1996690f550d5e3dbcf307717d9', 0, NULL, 'key_63db8c266593f5c25d0', 'globex', 'mock', 'openai', 'anthropic-messages', 'm', 'm', NULL, 'answer-1', 200, false, 1758362400080, 1758362400089, 1758362400080, 9, 'completed', 'provider', '', 700, 5000, 400, 60, 0, '{"cache_write_1h_tokens":300,"web_searches":2}', 26865000, 25750000, NULL, 1, 5, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.entries VALUES (13, 'usage', 'req_1996690f55b3487a00674e3319d', 0, NULL, 'key_63db8c266593f5c25d0', 'globex', 'mock', 'openai', 'openai-chat', 'm', 'm', NULL, NULL, 429, false, 1758362400091, 1758362400096, 1758362400091, NULL, 'upstream_error', 'none', '', 0, 0, 0, 0, 0, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.entries VALUES (14, 'adjustment', NULL, 0, 'adjustment:support', NULL, 'acme', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, false, 1758362400137, 1758362400137, 1758362400137, NULL, NULL, 'none', '', 0, 0, 0, 0, 0, NULL, 3000000000, 25000000000, NULL, NULL, NULL, NULL, NULL, NULL, 'Support', NULL);
INSERT INTO public.entries VALUES (15, 'reversal', 'req_1996690f51d52137a947541f90c', 1, NULL, 'key_63db8c266379ccd4d9c', 'acme', 'mock', 'openai', 'openai-chat', 'm', 'm', NULL, 'answer-1', 200, true, 1758362400029, 1758362400196, 1758362400029, 6, 'completed', 'provider', '', -1000, 0, 0, -100, 0, NULL, -10800000, -12960000, NULL, 1, 2, 1, 1, 1, 'The output rate was wrong', NULL);
INSERT INTO public.entries VALUES (16, 'replacement', 'req_1996690f51d52137a947541f90c', 1, NULL, 'key_63db8c266379ccd4d9c', 'acme', 'mock', 'openai', 'openai-chat', 'm', 'm', NULL, 'answer-1', 200, true, 1758362400029, 1758362400196, 1758362400029, 6, 'completed', 'provider', '', 1000, 0, 0, 100, 0, NULL, 2700000, 3240000, NULL, 9, 8, 1, 1, 1, 'The output rate was wrong', NULL);
INSERT INTO public.entries VALUES (17, 'reversal', 'evt:key_63db8c266379ccd4d9c:full', 1, NULL, 'key_63db8c266379ccd4d9c', 'acme', 'mock', 'openai', 'openai-chat', 'm', 'm', 'flex', NULL, NULL, false, 1757505600000, 1758362400196, 1757505600000, NULL, 'completed', 'imported', 'partly_priced', -2000000, -300000, -40000, -500001, -6000, '{"web_searches":-7,"cache_write_1h_tokens":-800,"input_audio_tokens":-90}', -48808170000, -58569804000, NULL, 1, 2, 2, 1, 2, 'The output rate was wrong', NULL);
INSERT INTO public.entries VALUES (18, 'replacement', 'evt:key_63db8c266379ccd4d9c:full', 1, NULL, 'key_63db8c266379ccd4d9c', 'acme', 'mock', 'openai', 'openai-chat', 'm', 'm', 'flex', NULL, NULL, false, 1757505600000, 1758362400196, 1757505600000, NULL, 'completed', 'imported', 'partly_priced', 2000000, 300000, 40000, 500001, 6000, '{"web_searches":7,"cache_write_1h_tokens":800,"input_audio_tokens":90}', 8308089000, 9969706800, NULL, 9, 8, 2, 1, 2, 'The output rate was wrong', NULL);
INSERT INTO public.entries VALUES (19, 'reversal', 'evt:key_63db8c266593f5c25d0:prepaid', 1, NULL, 'key_63db8c266593f5c25d0', 'globex', NULL, 'openai', NULL, 'm', 'm', NULL, NULL, NULL, false, 1757678400000, 1758362400196, 1757678400000, NULL, 'completed', 'imported', '', 0, 0, 0, -1000000, 0, NULL, -90000000000, -15001000000, NULL, 1, 5, NULL, NULL, 4, 'The output rate was wrong', NULL);
INSERT INTO public.entries VALUES (20, 'replacement', 'evt:key_63db8c266593f5c25d0:prepaid', 1, NULL, 'key_63db8c266593f5c25d0', 'globex', NULL, 'openai', NULL, 'm', 'm', NULL, NULL, NULL, false, 1757678400000, 1758362400196, 1757678400000, NULL, 'completed', 'imported', '', 0, 0, 0, 1000000, 0, NULL, 9000000000, 15001000000, NULL, 9, 5, NULL, NULL, 4, 'The output rate was wrong', NULL);
INSERT INTO public.entries VALUES (21, 'reversal', 'req_1996690f52d485d3ee1318a42f5', 1, NULL, 'key_63db8c266379ccd4d9c', 'acme', 'mock', 'openai', 'anthropic-messages', 'm', 'm', NULL, 'answer-1', 200, false, 1758362400045, 1758362400196, 1758362400045, 5, 'completed', 'provider', '', -700, -5000, -400, -60, 0, '{"cache_write_1h_tokens":-300,"web_searches":-2}', -26865000, -32238000, NULL, 1, 2, 3, NULL, 8, 'The output rate was wrong', NULL);
INSERT INTO public.entries VALUES (22, 'replacement', 'req_1996690f52d485d3ee1318a42f5', 1, NULL, 'key_63db8c266379ccd4d9c', 'acme', 'mock', 'openai', 'anthropic-messages', 'm', 'm', NULL, 'answer-1', 200, false, 1758362400045, 1758362400196, 1758362400045, 5, 'completed', 'provider', '', 700, 5000, 400, 60, 0, '{"cache_write_1h_tokens":300,"web_searches":2}', 22005000, 26406000, NULL, 9, 8, 3, NULL, 8, 'The output rate was wrong', NULL);
INSERT INTO public.entries VALUES (23, 'reversal', 'req_1996690f53a31a9e812d3a65f02', 1, NULL, 'key_63db8c266593f5c25d0', 'globex', 'mock', 'openai', 'openai-chat', 'm', 'm', NULL, 'answer-1', 200, true, 1758362400058, 1758362400196, 1758362400058, 15, 'completed', 'provider', '', -1000, 0, 0, -100, 0, NULL, -10800000, -4500000, NULL, 1, 5, 4, 1, 10, 'The output rate was wrong', NULL);
INSERT INTO public.entries VALUES (24, 'replacement', 'req_1996690f53a31a9e812d3a65f02', 1, NULL, 'key_63db8c266593f5c25d0', 'globex', 'mock', 'openai', 'openai-chat', 'm', 'm', NULL, 'answer-1', 200, true, 1758362400058, 1758362400196, 1758362400058, 15, 'completed', 'provider', '', 1000, 0, 0, 100, 0, NULL, 2700000, 4500000, NULL, 9, 5, 4, 1, 10, 'The output rate was wrong', NULL);
INSERT INTO public.entries VALUES (25, 'reversal', 'req_1996690f54a839703124c656025', 1, NULL, 'key_63db8c266593f5c25d0', 'globex', 'mock', 'openai', 'openai-chat', 'm', 'm-0901', 'flex', 'answer-1', 200, false, 1758362400074, 1758362400196, 1758362400074, 4, 'completed', 'provider', 'doubtful_usage', -900, 0, 0, -80, -30, NULL, -8820000, -4000000, '-0.0125', 1, 5, NULL, NULL, 11, 'The output rate was wrong', NULL);
INSERT INTO public.entries VALUES (26, 'replacement', 'req_1996690f54a839703124c656025', 1, NULL, 'key_63db8c266593f5c25d0', 'globex', 'mock', 'openai', 'openai-chat', 'm', 'm-0901', 'flex', 'answer-1', 200, false, 1758362400074, 1758362400196, 1758362400074, 4, 'completed', 'provider', 'doubtful_usage', 900, 0, 0, 80, 30, NULL, 2340000, 4000000, '0.0125', 9, 5, NULL, NULL, 11, 'The output rate was wrong', NULL);
INSERT INTO public.entries VALUES (27, 'reversal', 'req_1996690f550d5e3dbcf307717d9', 1, NULL, 'key_63db8c266593f5c25d0', 'globex', 'mock', 'openai', 'anthropic-messages', 'm', 'm', NULL, 'answer-1', 200, false, 1758362400080, 1758362400196, 1758362400080, 9, 'completed', 'provider', '', -700, -5000, -400, -60, 0, '{"cache_write_1h_tokens":-300,"web_searches":-2}', -26865000, -25750000, NULL, 1, 5, NULL, NULL, 12, 'The output rate was wrong', NULL);
INSERT INTO public.entries VALUES (28, 'replacement', 'req_1996690f550d5e3dbcf307717d9', 1, NULL, 'key_63db8c266593f5c25d0', 'globex', 'mock', 'openai', 'anthropic-messages', 'm', 'm', NULL, 'answer-1', 200, false, 1758362400080, 1758362400196, 1758362400080, 9, 'completed', 'provider', '', 700, 5000, 400, 60, 0, '{"cache_write_1h_tokens":300,"web_searches":2}', 22005000, 25750000, NULL, 9, 5, NULL, NULL, 12, 'The output rate was wrong', NULL);
INSERT INTO public.entries VALUES (29, 'credit_note', NULL, 0, NULL, NULL, 'acme', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, false, 1759395600871, 1759395600871, 1759395600871, NULL, NULL, 'none', '', 0, 0, 0, 0, 0, NULL, 0, -4000000000, NULL, NULL, NULL, NULL, NULL, NULL, 'Credit on INV-000001: An outage', NULL);
INSERT INTO public.entries VALUES (30, 'usage', 'evt:key_63db8c266379ccd4d9c:late', 0, 'event:6094bf0cf99397b722f500a79f6c786c', 'key_63db8c266379ccd4d9c', 'acme', NULL, 'openai', NULL, 'm', 'm', NULL, NULL, NULL, false, 1759147200000, 1759395600881, 1759269600000, NULL, 'completed', 'imported', '', 0, 0, 0, 200000, 0, NULL, 1800000000, 2160000000, NULL, 9, 8, 3, NULL, NULL, NULL, NULL);
INSERT INTO public.entries VALUES (31, 'usage', 'req_199a4265a0ccfd336675641c660', 0, NULL, 'key_63db8c266593f5c25d0', 'globex', 'mock', 'openai', 'openai-chat', 'm', 'm', NULL, 'answer-1', 200, true, 1759395600908, 1759395600922, 1759395600908, 14, 'completed', 'provider', '', 1000, 0, 0, 100, 0, NULL, 2700000, 4500000, NULL, 9, 5, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.entry_blocks VALUES (0, 1756677600000, 1759395600908);
INSERT INTO public.exchange_rates VALUES (1, 'USD', 'EUR', '0.9', 1735686000000, 1756713605051);
INSERT INTO public.first_run VALUES (1, 1756713604886);
INSERT INTO public.holds VALUES ('req_199a4265a462733d22edd0e9311', 'worker_b6b0132e_2ed5139aac3f', 'key_63db8c266593f5c25d0', 'globex', 1759395600966, 16034000);
INSERT INTO public.invoice_runs VALUES ('2025-08', 1759395600806);
INSERT INTO public.invoice_runs VALUES ('2025-09', 1759395600846);
INSERT INTO public.invoices VALUES (1, 'INV-000001', 'INV-', 1, 'invoice', 'acme', '2025-09', 1759395600826, 1761991200826, 'EUR', '{"name":"Example GmbH","address":"1 Example Street","tax_id":"DE000000000","email":null,"payment_details":"DE00 1"}', '{"name":"Acme Köln GmbH","address":"Domplatz 1","email":null,"tax_id":"DE1"}', '[{"id":"INV-000001.1","kind":"usage","description":"gpt-4o, output tokens","model":"gpt-4o","unit":"output","quantity":70000,"unit_price":"10.8","per":1000000,"amount_nanos":760000000,"rates_ids":[4]},{"id":"INV-000001.2","kind":"usage","description":"home-made, unpriced requests","model":"home-made","unit":"usage","amount_nanos":0,"unpriced":true,"rates_ids":[null]},{"id":"INV-000001.3","kind":"usage","description":"m, input tokens","model":"m","unit":"input","quantity":2001610,"unit_price":"2.16","per":1000000,"amount_nanos":4320000000,"rates_ids":[2,8]},{"id":"INV-000001.4","kind":"usage","description":"m, audio input tokens","model":"m","unit":"input_audio","quantity":90,"unit_price":"2.16","per":1000000,"amount_nanos":0,"rates_ids":[2,8]},{"id":"INV-000001.5","kind":"usage","description":"m, cache read tokens","model":"m","unit":"cache_read","quantity":305000,"unit_price":"0.216","per":1000000,"amount_nanos":70000000,"rates_ids":[2,8]},{"id":"INV-000001.6","kind":"usage","description":"m, cache write tokens","model":"m","unit":"cache_write","quantity":39300,"unit_price":"2.7","per":1000000,"amount_nanos":110000000,"rates_ids":[2,8]},{"id":"INV-000001.7","kind":"usage","description":"m, one-hour cache write tokens","model":"m","unit":"cache_write_1h","quantity":1100,"unit_price":"4.32","per":1000000,"amount_nanos":0,"rates_ids":[2,8]},{"id":"INV-000001.8","kind":"usage","description":"m, output tokens","model":"m","unit":"output","quantity":500161,"unit_price":"10.8","per":1000000,"amount_nanos":5400000000,"rates_ids":[8]},{"id":"INV-000001.9","kind":"usage","description":"m, web searches","model":"m","unit":"web_search","quantity":9,"unit_price":"0.0108","amount_nanos":100000000,"rates_ids":[2,8]},{"id":"INV-000001.10","kind":"usage","description":"m-0901, requests, each at its own price","model":"m-0901","unit":"usage","amount_nanos":10000000,"rates_ids":[7]},{"id":"INV-000001.11","kind":"no_charge","description":"Requests with nothing to charge","amount_nanos":0},{"id":"INV-000001.12","kind":"adjustment","description":"Adjustment: Support","amount_nanos":25000000000,"entry_id":14}]', 35768852800, 0, 1, 35770000000, 2500000000, 2500000000, '19', 6320000000, NULL, 39590000000, NULL, NULL, NULL);
INSERT INTO public.invoices VALUES (2, 'INV-000002', 'INV-', 2, 'invoice', 'globex', '2025-09', 1759395600844, 1761991200844, 'EUR', '{"name":"Example GmbH","address":"1 Example Street","tax_id":"DE000000000","email":null,"payment_details":"DE00 1"}', '{"name":"Globex, Inc.","address":null,"email":"ap@globex.example","tax_id":null}', '[{"id":"INV-000002.1","kind":"usage","description":"m, input tokens","model":"m","unit":"input","quantity":1700,"unit_price":"2","per":1000000,"amount_nanos":0,"rates_ids":[5]},{"id":"INV-000002.2","kind":"usage","description":"m, cache read tokens","model":"m","unit":"cache_read","quantity":5000,"unit_price":"0.2","per":1000000,"amount_nanos":0,"rates_ids":[5]},{"id":"INV-000002.3","kind":"usage","description":"m, cache write tokens","model":"m","unit":"cache_write","quantity":100,"unit_price":"2.5","per":1000000,"amount_nanos":0,"rates_ids":[5]},{"id":"INV-000002.4","kind":"usage","description":"m, one-hour cache write tokens","model":"m","unit":"cache_write_1h","quantity":300,"unit_price":"4","per":1000000,"amount_nanos":0,"rates_ids":[5]},{"id":"INV-000002.5","kind":"usage","description":"m, output tokens","model":"m","unit":"output","quantity":1000160,"unit_price":"15","per":1000000,"amount_nanos":15000000000,"rates_ids":[5]},{"id":"INV-000002.6","kind":"usage","description":"m, web searches","model":"m","unit":"web_search","quantity":2,"unit_price":"0.01","amount_nanos":20000000,"rates_ids":[5]},{"id":"INV-000002.7","kind":"usage","description":"m, request fees","model":"m","unit":"request","quantity":3,"unit_price":"0.001","amount_nanos":0,"rates_ids":[5]},{"id":"INV-000002.8","kind":"usage","description":"m-0901, input tokens","model":"m-0901","unit":"input","quantity":900,"unit_price":"2","per":1000000,"amount_nanos":0,"rates_ids":[5]},{"id":"INV-000002.9","kind":"usage","description":"m-0901, output tokens","model":"m-0901","unit":"output","quantity":80,"unit_price":"15","per":1000000,"amount_nanos":0,"rates_ids":[5]},{"id":"INV-000002.10","kind":"usage","description":"m-0901, request fees","model":"m-0901","unit":"request","unit_price":"0.001","amount_nanos":0,"rates_ids":[5]},{"id":"INV-000002.11","kind":"late_usage","description":"Late usage for 2025-08: m, output tokens","model":"m","unit":"output","quantity":3000,"unit_price":"15","per":1000000,"amount_nanos":50000000,"concerns":"2025-08","rates_ids":[5]},{"id":"INV-000002.12","kind":"late_usage","description":"Late usage for 2025-08: m, request fees","model":"m","unit":"request","unit_price":"0.001","amount_nanos":0,"concerns":"2025-08","rates_ids":[5]},{"id":"INV-000002.13","kind":"no_charge","description":"Requests with nothing to charge","amount_nanos":0},{"id":"INV-000002.14","kind":"rounding","description":"Rounding","amount_nanos":10000000}]', 15081250000, 0, 0, 15080000000, 15080000000, 5000000000, '0', 0, NULL, 0, NULL, NULL, NULL);
INSERT INTO public.invoices VALUES (3, 'CN-000001', 'CN-', 1, 'credit_note', 'acme', '2025-10', 1759395600871, 1759395600871, 'EUR', '{"name":"Example GmbH","address":"1 Example Street","tax_id":"DE000000000","email":null,"payment_details":"DE00 1"}', '{"name":"Acme Köln GmbH","address":"Domplatz 1","email":null,"tax_id":"DE1"}', '[{"id":"CN-000001.1","kind":"credit_note","description":"Credit on INV-000001 for 2025-09: An outage","amount_nanos":-4000000000,"entry_id":29}]', -4000000000, 0, 0, -4000000000, 0, 0, '19', -760000000, NULL, -4760000000, 'outage', 'INV-000001', 'An outage');
INSERT INTO public.open_requests VALUES ('req_199a4265a462733d22edd0e9311', 'worker_b6b0132e_2ed5139aac3f', 1759395600966, '[["req_199a4265a462733d22edd0e9311",1759395600966,"key_63db8c266593f5c25d0","globex","mock","openai","openai-chat","m",true,{"job":"long"},"ada"],1759395601971,{"usage":{"uncached_input_tokens":8,"output_tokens":40},"source":"counted","model":"m","response_id":"answer-1"},200,7,null]');
INSERT INTO public.period_digests VALUES ('2025-08', 0, 'e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855');
INSERT INTO public.period_digests VALUES ('2025-09', 28, '12f3639c0db3e6a9f46ee0b32cc076f3473d7949e0d8da2f572dda6e67dddf2e');
INSERT INTO public.periods VALUES ('2025-08', 1758362400016, '[]');
INSERT INTO public.periods VALUES ('2025-09', 1759395600789, '["Requests are unpriced (1), of home-made."]');
INSERT INTO public.price_withdrawals VALUES (1, 1, 1735686000000, 1758362400166);
INSERT INTO public.prices VALUES (1, 'cost', 'm', NULL, NULL, NULL, NULL, 'USD', '{"input":"2","output":"100","cache_read":"0.2","cache_write":"2.5","cache_write_1h":"4","web_search":"0.01"}', NULL, 1735686000000, 1756713605058);
INSERT INTO public.prices VALUES (2, 'sell', '*', NULL, NULL, NULL, NULL, 'EUR', '{}', '20', 1735686000000, 1756713605069);
INSERT INTO public.prices VALUES (3, 'sell', 'm', 'globex', NULL, NULL, NULL, 'EUR', '{"input":"2","output":"15","cache_read":"0.2","cache_write":"2.5","cache_write_1h":"4","web_search":"0.01","request":"0.001"}', NULL, 1735686000000, 1756713605074);
INSERT INTO public.prices VALUES (4, 'cost', 'm', NULL, NULL, NULL, NULL, 'USD', '{"input":"2","output":"10","cache_read":"0.2","cache_write":"2.5","cache_write_1h":"4","web_search":"0.01"}', NULL, 1735686000000, 1758362400179);
INSERT INTO public.rate_windows VALUES ('key_63db8c266593f5c25d0', '[[1759395600967,2]]');
INSERT INTO public.rates VALUES (1, '\x1c03bd0b65d9cc164316287a1ffeb70a03e9b88bd0f303d11ad46e1c26effe4e', '{"origin":"price","price_id":1,"quoted":[["input","2"],["output","100"],["cache_read","0.2"],["cache_write","2.5"],["cache_write_1h","4"],["web_search","0.01"]],"currency":"USD","exchange_rate":"0.9"}');
INSERT INTO public.rates VALUES (2, '\xe94a6c67a8de4c20b6a5c50a2d300357224435d3a1e70e318c1749a3e2535d04', '{"origin":"price","price_id":2,"quoted":[["input","2"],["output","100"],["cache_read","0.2"],["cache_write","2.5"],["cache_write_1h","4"],["web_search","0.01"]],"currency":"USD","exchange_rate":"0.9","markup_percent":"20"}');
INSERT INTO public.rates VALUES (3, '\xc93b8c5dd07570ff5f5e742e475542e8ca9a58bb2dfa6aa2c194fc6a674631e5', '{"origin":"catalogue","listing":"openai/gpt-4o","quoted":[["input","2.5"],["output","10"],["cache_read","1.25"],["web_search","0.01"]],"currency":"USD","exchange_rate":"0.9"}');
INSERT INTO public.rates VALUES (4, '\x5c2d04bff7887a3c3d6ec31b86aa622c7eee2f704604d1571b65662581aa3c10', '{"origin":"catalogue","price_id":2,"listing":"openai/gpt-4o","quoted":[["input","2.5"],["output","10"],["cache_read","1.25"],["web_search","0.01"]],"currency":"USD","exchange_rate":"0.9","markup_percent":"20"}');
INSERT INTO public.rates VALUES (5, '\xc2793dbb1ff7c93dd571f7d4a3f0d9e53e3e3b6dfbaf760acb63d03ce55c1515', '{"origin":"price","price_id":3,"quoted":[["input","2"],["output","15"],["cache_read","0.2"],["cache_write","2.5"],["cache_write_1h","4"],["web_search","0.01"],["request","0.001"]],"currency":"EUR"}');
INSERT INTO public.rates VALUES (6, '\x67a24416c416679a7a362a9f1d5f04714b56ce044eff1d50c22fca811b7bbe83', '{"origin":"reported","currency":"USD","exchange_rate":"0.9"}');
INSERT INTO public.rates VALUES (7, '\x5b94c5da925dca082f5978a47ceabbf17d98dc0bdf87c4f8e62240d9bc5b8605', '{"origin":"reported","price_id":2,"currency":"USD","exchange_rate":"0.9","markup_percent":"20"}');
INSERT INTO public.rates VALUES (8, '\x047466076d7e1496ea3e93b98c65fe40ffefc59c7f4b3167c0d1cdd97ebd5063', '{"origin":"price","price_id":2,"quoted":[["input","2"],["output","10"],["cache_read","0.2"],["cache_write","2.5"],["cache_write_1h","4"],["web_search","0.01"]],"currency":"USD","exchange_rate":"0.9","markup_percent":"20"}');
INSERT INTO public.rates VALUES (9, '\x32daa74a5cc501c45e4f6cbd8cb82f73c1512290732c81539039eba3edba7868', '{"origin":"price","price_id":4,"quoted":[["input","2"],["output","10"],["cache_read","0.2"],["cache_write","2.5"],["cache_write_1h","4"],["web_search","0.01"]],"currency":"USD","exchange_rate":"0.9"}');
INSERT INTO public.rollup_key_days VALUES (1756677600000, 'key_63db8c266593f5c25d0', 'globex', 1, 0, 0, 0, 3000, 0, 0, 270000000, 46000000, 0);
INSERT INTO public.rollup_key_days VALUES (1757455200000, 'key_63db8c266379ccd4d9c', 'acme', 1, 2000000, 300000, 40000, 500001, 6000, 0, 8308089000, 9969706800, 0);
INSERT INTO public.rollup_key_days VALUES (1757541600000, 'key_63db8c266379ccd4d9c', 'acme', 1, 0, 0, 0, 70000, 0, 0, 630000000, 756000000, 0);
INSERT INTO public.rollup_key_days VALUES (1757628000000, 'key_63db8c266593f5c25d0', 'globex', 1, 0, 0, 0, 1000000, 0, 0, 9000000000, 15001000000, 0);
INSERT INTO public.rollup_key_days VALUES (1757714400000, 'key_63db8c266379ccd4d9c', 'acme', 1, 0, 0, 0, 500, 0, 1, 0, 0, 0);
INSERT INTO public.rollup_key_days VALUES (1758319200000, '', 'acme', 0, 0, 0, 0, 0, 0, 0, 3000000000, 25000000000, 0);
INSERT INTO public.rollup_key_days VALUES (1758319200000, 'key_63db8c266379ccd4d9c', 'acme', 4, 2600, 5000, 400, 240, 30, 0, 35955000, 43146000, 0);
INSERT INTO public.rollup_key_days VALUES (1758319200000, 'key_63db8c266593f5c25d0', 'globex', 4, 2600, 5000, 400, 240, 30, 0, 27045000, 34250000, 0);
INSERT INTO public.rollup_key_days VALUES (1759269600000, 'key_63db8c266379ccd4d9c', 'acme', 1, 0, 0, 0, 200000, 0, 0, 1800000000, 2160000000, 0);
INSERT INTO public.rollup_key_days VALUES (1759356000000, '', 'acme', 0, 0, 0, 0, 0, 0, 0, 0, -4000000000, 0);
INSERT INTO public.rollup_key_days VALUES (1759356000000, 'key_63db8c266593f5c25d0', 'globex', 1, 1000, 0, 0, 100, 0, 0, 2700000, 4500000, 0);
INSERT INTO public.rollup_key_hours VALUES (1756677600000, 'key_63db8c266593f5c25d0', 'globex', 1, 0, 0, 0, 3000, 0, 0, 270000000, 46000000, 0);
INSERT INTO public.rollup_key_hours VALUES (1757505600000, 'key_63db8c266379ccd4d9c', 'acme', 1, 2000000, 300000, 40000, 500001, 6000, 0, 8308089000, 9969706800, 0);
INSERT INTO public.rollup_key_hours VALUES (1757592000000, 'key_63db8c266379ccd4d9c', 'acme', 1, 0, 0, 0, 70000, 0, 0, 630000000, 756000000, 0);
INSERT INTO public.rollup_key_hours VALUES (1757678400000, 'key_63db8c266593f5c25d0', 'globex', 1, 0, 0, 0, 1000000, 0, 0, 9000000000, 15001000000, 0);
INSERT INTO public.rollup_key_hours VALUES (1757764800000, 'key_63db8c266379ccd4d9c', 'acme', 1, 0, 0, 0, 500, 0, 1, 0, 0, 0);
INSERT INTO public.rollup_key_hours VALUES (1758362400000, '', 'acme', 0, 0, 0, 0, 0, 0, 0, 3000000000, 25000000000, 0);
INSERT INTO public.rollup_key_hours VALUES (1758362400000, 'key_63db8c266379ccd4d9c', 'acme', 4, 2600, 5000, 400, 240, 30, 0, 35955000, 43146000, 0);
INSERT INTO public.rollup_key_hours VALUES (1758362400000, 'key_63db8c266593f5c25d0', 'globex', 4, 2600, 5000, 400, 240, 30, 0, 27045000, 34250000, 0);
INSERT INTO public.rollup_key_hours VALUES (1759269600000, 'key_63db8c266379ccd4d9c', 'acme', 1, 0, 0, 0, 200000, 0, 0, 1800000000, 2160000000, 0);
INSERT INTO public.rollup_key_hours VALUES (1759395600000, '', 'acme', 0, 0, 0, 0, 0, 0, 0, 0, -4000000000, 0);
INSERT INTO public.rollup_key_hours VALUES (1759395600000, 'key_63db8c266593f5c25d0', 'globex', 1, 1000, 0, 0, 100, 0, 0, 2700000, 4500000, 0);
INSERT INTO public.rollup_model_days VALUES (1756677600000, 'key_63db8c266593f5c25d0', 'globex', 'm', '', '', '', 'usage', 'completed', 'imported', '', 1, 5, 1, 0, 0, 0, 3000, 0, 0, 270000000, 46000000, 0);
INSERT INTO public.rollup_model_days VALUES (1757455200000, 'key_63db8c266379ccd4d9c', 'acme', 'm', 'mock', 'openai-chat', 'flex', 'replacement', 'completed', 'imported', 'partly_priced', 9, 8, 1, 2000000, 300000, 40000, 500001, 6000, 0, 8308089000, 9969706800, 0);
INSERT INTO public.rollup_model_days VALUES (1757455200000, 'key_63db8c266379ccd4d9c', 'acme', 'm', 'mock', 'openai-chat', 'flex', 'reversal', 'completed', 'imported', 'partly_priced', 1, 2, -1, -2000000, -300000, -40000, -500001, -6000, 0, -48808170000, -58569804000, 0);
INSERT INTO public.rollup_model_days VALUES (1757455200000, 'key_63db8c266379ccd4d9c', 'acme', 'm', 'mock', 'openai-chat', 'flex', 'usage', 'completed', 'imported', 'partly_priced', 1, 2, 1, 2000000, 300000, 40000, 500001, 6000, 0, 48808170000, 58569804000, 0);
INSERT INTO public.rollup_model_days VALUES (1757541600000, 'key_63db8c266379ccd4d9c', 'acme', 'gpt-4o', '', '', '', 'usage', 'completed', 'imported', '', 3, 4, 1, 0, 0, 0, 70000, 0, 0, 630000000, 756000000, 0);
INSERT INTO public.rollup_model_days VALUES (1757628000000, 'key_63db8c266593f5c25d0', 'globex', 'm', '', '', '', 'replacement', 'completed', 'imported', '', 9, 5, 1, 0, 0, 0, 1000000, 0, 0, 9000000000, 15001000000, 0);
INSERT INTO public.rollup_model_days VALUES (1757628000000, 'key_63db8c266593f5c25d0', 'globex', 'm', '', '', '', 'reversal', 'completed', 'imported', '', 1, 5, -1, 0, 0, 0, -1000000, 0, 0, -90000000000, -15001000000, 0);
INSERT INTO public.rollup_model_days VALUES (1757628000000, 'key_63db8c266593f5c25d0', 'globex', 'm', '', '', '', 'usage', 'completed', 'imported', '', 1, 5, 1, 0, 0, 0, 1000000, 0, 0, 90000000000, 15001000000, 0);
INSERT INTO public.rollup_model_days VALUES (1757714400000, 'key_63db8c266379ccd4d9c', 'acme', 'home-made', '', '', '', 'usage', 'completed', 'imported', 'unpriced', 0, 0, 1, 0, 0, 0, 500, 0, 1, 0, 0, 0);
INSERT INTO public.rollup_model_days VALUES (1758319200000, '', 'acme', '', '', '', '', 'adjustment', '', 'none', '', 0, 0, 0, 0, 0, 0, 0, 0, 0, 3000000000, 25000000000, 0);
INSERT INTO public.rollup_model_days VALUES (1758319200000, 'key_63db8c266379ccd4d9c', 'acme', 'm', 'mock', 'anthropic-messages', '', 'replacement', 'completed', 'provider', '', 9, 8, 1, 700, 5000, 400, 60, 0, 0, 22005000, 26406000, 0);
INSERT INTO public.rollup_model_days VALUES (1758319200000, 'key_63db8c266379ccd4d9c', 'acme', 'm', 'mock', 'anthropic-messages', '', 'reversal', 'completed', 'provider', '', 1, 2, -1, -700, -5000, -400, -60, 0, 0, -26865000, -32238000, 0);
INSERT INTO public.rollup_model_days VALUES (1758319200000, 'key_63db8c266379ccd4d9c', 'acme', 'm', 'mock', 'anthropic-messages', '', 'usage', 'completed', 'provider', '', 1, 2, 1, 700, 5000, 400, 60, 0, 0, 26865000, 32238000, 0);
INSERT INTO public.rollup_model_days VALUES (1758319200000, 'key_63db8c266379ccd4d9c', 'acme', 'm', 'mock', 'openai-chat', '', 'replacement', 'completed', 'provider', '', 9, 8, 1, 1000, 0, 0, 100, 0, 0, 2700000, 3240000, 0);
INSERT INTO public.rollup_model_days VALUES (1758319200000, 'key_63db8c266379ccd4d9c', 'acme', 'm', 'mock', 'openai-chat', '', 'reversal', 'completed', 'provider', '', 1, 2, -1, -1000, 0, 0, -100, 0, 0, -10800000, -12960000, 0);
INSERT INTO public.rollup_model_days VALUES (1758319200000, 'key_63db8c266379ccd4d9c', 'acme', 'm', 'mock', 'openai-chat', '', 'usage', 'completed', 'provider', '', 1, 2, 1, 1000, 0, 0, 100, 0, 0, 10800000, 12960000, 0);
INSERT INTO public.rollup_model_days VALUES (1758319200000, 'key_63db8c266379ccd4d9c', 'acme', 'm', 'mock', 'openai-chat', '', 'usage', 'upstream_error', 'none', '', 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0);
INSERT INTO public.rollup_model_days VALUES (1758319200000, 'key_63db8c266379ccd4d9c', 'acme', 'm-0901', 'mock', 'openai-chat', 'flex', 'usage', 'completed', 'provider', 'doubtful_usage', 6, 7, 1, 900, 0, 0, 80, 30, 0, 11250000, 13500000, 0);
INSERT INTO public.rollup_model_days VALUES (1758319200000, 'key_63db8c266593f5c25d0', 'globex', 'm', 'mock', 'anthropic-messages', '', 'replacement', 'completed', 'provider', '', 9, 5, 1, 700, 5000, 400, 60, 0, 0, 22005000, 25750000, 0);
INSERT INTO public.rollup_model_days VALUES (1758319200000, 'key_63db8c266593f5c25d0', 'globex', 'm', 'mock', 'anthropic-messages', '', 'reversal', 'completed', 'provider', '', 1, 5, -1, -700, -5000, -400, -60, 0, 0, -26865000, -25750000, 0);
INSERT INTO public.rollup_model_days VALUES (1758319200000, 'key_63db8c266593f5c25d0', 'globex', 'm', 'mock', 'anthropic-messages', '', 'usage', 'completed', 'provider', '', 1, 5, 1, 700, 5000, 400, 60, 0, 0, 26865000, 25750000, 0);
INSERT INTO public.rollup_model_days VALUES (1758319200000, 'key_63db8c266593f5c25d0', 'globex', 'm', 'mock', 'openai-chat', '', 'replacement', 'completed', 'provider', '', 9, 5, 1, 1000, 0, 0, 100, 0, 0, 2700000, 4500000, 0);
INSERT INTO public.rollup_model_days VALUES (1758319200000, 'key_63db8c266593f5c25d0', 'globex', 'm', 'mock', 'openai-chat', '', 'reversal', 'completed', 'provider', '', 1, 5, -1, -1000, 0, 0, -100, 0, 0, -10800000, -4500000, 0);
INSERT INTO public.rollup_model_days VALUES (1758319200000, 'key_63db8c266593f5c25d0', 'globex', 'm', 'mock', 'openai-chat', '', 'usage', 'completed', 'provider', '', 1, 5, 1, 1000, 0, 0, 100, 0, 0, 10800000, 4500000, 0);
INSERT INTO public.rollup_model_days VALUES (1758319200000, 'key_63db8c266593f5c25d0', 'globex', 'm', 'mock', 'openai-chat', '', 'usage', 'upstream_error', 'none', '', 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0);
INSERT INTO public.rollup_model_days VALUES (1758319200000, 'key_63db8c266593f5c25d0', 'globex', 'm-0901', 'mock', 'openai-chat', 'flex', 'replacement', 'completed', 'provider', 'doubtful_usage', 9, 5, 1, 900, 0, 0, 80, 30, 0, 2340000, 4000000, 0);
INSERT INTO public.rollup_model_days VALUES (1758319200000, 'key_63db8c266593f5c25d0', 'globex', 'm-0901', 'mock', 'openai-chat', 'flex', 'reversal', 'completed', 'provider', 'doubtful_usage', 1, 5, -1, -900, 0, 0, -80, -30, 0, -8820000, -4000000, 0);
INSERT INTO public.rollup_model_days VALUES (1758319200000, 'key_63db8c266593f5c25d0', 'globex', 'm-0901', 'mock', 'openai-chat', 'flex', 'usage', 'completed', 'provider', 'doubtful_usage', 1, 5, 1, 900, 0, 0, 80, 30, 0, 8820000, 4000000, 0);
INSERT INTO public.rollup_model_days VALUES (1759269600000, 'key_63db8c266379ccd4d9c', 'acme', 'm', '', '', '', 'usage', 'completed', 'imported', '', 9, 8, 1, 0, 0, 0, 200000, 0, 0, 1800000000, 2160000000, 0);
INSERT INTO public.rollup_model_days VALUES (1759356000000, '', 'acme', '', '', '', '', 'credit_note', '', 'none', '', 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, -4000000000, 0);
INSERT INTO public.rollup_model_days VALUES (1759356000000, 'key_63db8c266593f5c25d0', 'globex', 'm', 'mock', 'openai-chat', '', 'usage', 'completed', 'provider', '', 9, 5, 1, 1000, 0, 0, 100, 0, 0, 2700000, 4500000, 0);
INSERT INTO public.rollup_tag_days VALUES (1756677600000, 'key_63db8c266593f5c25d0', 'globex', 0, 0, 1, 0, 0, 0, 3000, 0, 0, 270000000, 46000000, 0);
INSERT INTO public.rollup_tag_days VALUES (1757455200000, 'key_63db8c266379ccd4d9c', 'acme', 2, 1, 1, 2000000, 300000, 40000, 500001, 6000, 0, 8308089000, 9969706800, 0);
INSERT INTO public.rollup_tag_days VALUES (1757541600000, 'key_63db8c266379ccd4d9c', 'acme', 3, 2, 1, 0, 0, 0, 70000, 0, 0, 630000000, 756000000, 0);
INSERT INTO public.rollup_tag_days VALUES (1757628000000, 'key_63db8c266593f5c25d0', 'globex', 0, 0, 1, 0, 0, 0, 1000000, 0, 0, 9000000000, 15001000000, 0);
INSERT INTO public.rollup_tag_days VALUES (1757714400000, 'key_63db8c266379ccd4d9c', 'acme', 3, 0, 1, 0, 0, 0, 500, 0, 1, 0, 0, 0);
INSERT INTO public.rollup_tag_days VALUES (1758319200000, '', 'acme', 0, 0, 0, 0, 0, 0, 0, 0, 0, 3000000000, 25000000000, 0);
INSERT INTO public.rollup_tag_days VALUES (1758319200000, 'key_63db8c266379ccd4d9c', 'acme', 1, 1, 1, 1000, 0, 0, 100, 0, 0, 2700000, 3240000, 0);
INSERT INTO public.rollup_tag_days VALUES (1758319200000, 'key_63db8c266379ccd4d9c', 'acme', 3, 0, 3, 1600, 5000, 400, 140, 30, 0, 33255000, 39906000, 0);
INSERT INTO public.rollup_tag_days VALUES (1758319200000, 'key_63db8c266593f5c25d0', 'globex', 0, 0, 3, 1600, 5000, 400, 140, 30, 0, 24345000, 29750000, 0);
INSERT INTO public.rollup_tag_days VALUES (1758319200000, 'key_63db8c266593f5c25d0', 'globex', 4, 1, 1, 1000, 0, 0, 100, 0, 0, 2700000, 4500000, 0);
INSERT INTO public.rollup_tag_days VALUES (1759269600000, 'key_63db8c266379ccd4d9c', 'acme', 3, 0, 1, 0, 0, 0, 200000, 0, 0, 1800000000, 2160000000, 0);
INSERT INTO public.rollup_tag_days VALUES (1759356000000, '', 'acme', 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, -4000000000, 0);
INSERT INTO public.rollup_tag_days VALUES (1759356000000, 'key_63db8c266593f5c25d0', 'globex', 0, 0, 1, 1000, 0, 0, 100, 0, 0, 2700000, 4500000, 0);
INSERT INTO public.tag_sets VALUES (1, '\x6abb848b8d9a864debe747a0d22b10089d80fb2460d41a39c0e8105bac7d0e75', '{"env":"prod","team":"search"}');
INSERT INTO public.tag_sets VALUES (2, '\x84ad6b8129259edef18d0107298f412009f011cfdf1cb7f4b500bfa8b9d69083', '{"a":"1","team":"search","z":"é"}');
INSERT INTO public.tag_sets VALUES (3, '\x63fcf311e5d2b252273b4f09212cf6165b7334a6a587fe14a56035bd6c8fa40c', '{"team":"search"}');
INSERT INTO public.tag_sets VALUES (4, '\xfdf65bc0fcace2d9faa201074629f8b59f8fed36951697309a4df91be5b0261b', '{"env":"prod"}');
INSERT INTO public.tag_values VALUES (1, 'env', 'prod');
INSERT INTO public.tag_values VALUES (1, 'team', 'search');
INSERT INTO public.tag_values VALUES (2, 'a', '1');
INSERT INTO public.tag_values VALUES (2, 'team', 'search');
INSERT INTO public.tag_values VALUES (2, 'z', 'é');
INSERT INTO public.tag_values VALUES (3, 'team', 'search');
INSERT INTO public.tag_values VALUES (4, 'env', 'prod');
INSERT INTO public.versions VALUES ('accounts', 9);
INSERT INTO public.versions VALUES ('webhooks', 2);
INSERT INTO public.versions VALUES ('prices', 6);
INSERT INTO public.versions VALUES ('budgets', 2);
INSERT INTO public.versions VALUES ('credits', 3);
INSERT INTO public.webhooks VALUES ('wh_63db8c265a39a0b3905', 'https://hooks.invalid/metering', '["balance.low"]', false, 'whsec_8j4oIHfjoD54/eidaZyoo3xqLoywPuHlst0SiQlOTT0=', NULL, NULL, 1756713604981);
INSERT INTO public.workers VALUES ('worker_b6b0132e_2ed5139aac3f', 'host', 1759395631946, 1759395601895, 0);
SELECT pg_catalog.setval('public.credits_number_seq', 7, false);
SELECT pg_catalog.setval('public.end_users_id_seq', 3, false);
SELECT pg_catalog.setval('public.exchange_rates_id_seq', 2, false);
SELECT pg_catalog.setval('public.price_withdrawals_id_seq', 2, false);
SELECT pg_catalog.setval('public.prices_id_seq', 5, false);
SELECT pg_catalog.setval('public.rates_id_seq', 10, false);
SELECT pg_catalog.setval('public.tag_sets_id_seq', 5, false);
SELECT pg_catalog.setval('public.webhook_deliveries_id_seq', 1, false);
ALTER TABLE ONLY public.alembic_version
    ADD CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num);
ALTER TABLE ONLY public.accepted_differences
    ADD CONSTRAINT pk_accepted_differences PRIMARY KEY (entry_id);
ALTER TABLE ONLY public.access_tokens
    ADD CONSTRAINT pk_access_tokens PRIMARY KEY (id);
ALTER TABLE ONLY public.api_keys
    ADD CONSTRAINT pk_api_keys PRIMARY KEY (id);
ALTER TABLE ONLY public.balance_months
    ADD CONSTRAINT pk_balance_months PRIMARY KEY (customer_id, start_ms);
ALTER TABLE ONLY public.books
    ADD CONSTRAINT pk_books PRIMARY KEY (id);
ALTER TABLE ONLY public.budget_totals
    ADD CONSTRAINT pk_budget_totals PRIMARY KEY (budget_id, period_start_ms);
ALTER TABLE ONLY public.budgets
    ADD CONSTRAINT pk_budgets PRIMARY KEY (id);
ALTER TABLE ONLY public.credits
    ADD CONSTRAINT pk_credits PRIMARY KEY (number);
ALTER TABLE ONLY public.customers
    ADD CONSTRAINT pk_customers PRIMARY KEY (id);
ALTER TABLE ONLY public.end_users
    ADD CONSTRAINT pk_end_users PRIMARY KEY (id);
ALTER TABLE ONLY public.entries
    ADD CONSTRAINT pk_entries PRIMARY KEY (id);
ALTER TABLE ONLY public.entry_blocks
    ADD CONSTRAINT pk_entry_blocks PRIMARY KEY (block);
ALTER TABLE ONLY public.exchange_rates
    ADD CONSTRAINT pk_exchange_rates PRIMARY KEY (id);
ALTER TABLE ONLY public.first_run
    ADD CONSTRAINT pk_first_run PRIMARY KEY (id);
ALTER TABLE ONLY public.holds
    ADD CONSTRAINT pk_holds PRIMARY KEY (request_id);
ALTER TABLE ONLY public.invoice_runs
    ADD CONSTRAINT pk_invoice_runs PRIMARY KEY (period);
ALTER TABLE ONLY public.invoices
    ADD CONSTRAINT pk_invoices PRIMARY KEY ("position");
ALTER TABLE ONLY public.open_requests
    ADD CONSTRAINT pk_open_requests PRIMARY KEY (request_id);
ALTER TABLE ONLY public.period_digests
    ADD CONSTRAINT pk_period_digests PRIMARY KEY (period);
ALTER TABLE ONLY public.periods
    ADD CONSTRAINT pk_periods PRIMARY KEY (period);
ALTER TABLE ONLY public.price_withdrawals
    ADD CONSTRAINT pk_price_withdrawals PRIMARY KEY (id);
ALTER TABLE ONLY public.prices
    ADD CONSTRAINT pk_prices PRIMARY KEY (id);
ALTER TABLE ONLY public.rate_windows
    ADD CONSTRAINT pk_rate_windows PRIMARY KEY (key_id);
ALTER TABLE ONLY public.rates
    ADD CONSTRAINT pk_rates PRIMARY KEY (id);
ALTER TABLE ONLY public.rollup_key_days
    ADD CONSTRAINT pk_rollup_key_days PRIMARY KEY (start_ms, key_id, customer_id);
ALTER TABLE ONLY public.rollup_key_hours
    ADD CONSTRAINT pk_rollup_key_hours PRIMARY KEY (start_ms, key_id, customer_id);
ALTER TABLE ONLY public.rollup_model_days
    ADD CONSTRAINT pk_rollup_model_days PRIMARY KEY (start_ms, key_id, customer_id, model, upstream, protocol, service_tier, kind, outcome, usage_source, flags, cost_rates_id, sell_rates_id);
ALTER TABLE ONLY public.rollup_tag_days
    ADD CONSTRAINT pk_rollup_tag_days PRIMARY KEY (start_ms, key_id, customer_id, tag_set_id, end_user_id);
ALTER TABLE ONLY public.set_aside
    ADD CONSTRAINT pk_set_aside PRIMARY KEY (id);
ALTER TABLE ONLY public.stripe_objects
    ADD CONSTRAINT pk_stripe_objects PRIMARY KEY (mode, kind, our_id);
ALTER TABLE ONLY public.tag_sets
    ADD CONSTRAINT pk_tag_sets PRIMARY KEY (id);
ALTER TABLE ONLY public.tag_values
    ADD CONSTRAINT pk_tag_values PRIMARY KEY (tag_set_id, name);
ALTER TABLE ONLY public.versions
    ADD CONSTRAINT pk_versions PRIMARY KEY (name);
ALTER TABLE ONLY public.webhook_deliveries
    ADD CONSTRAINT pk_webhook_deliveries PRIMARY KEY (id);
ALTER TABLE ONLY public.webhook_events
    ADD CONSTRAINT pk_webhook_events PRIMARY KEY (id);
ALTER TABLE ONLY public.webhooks
    ADD CONSTRAINT pk_webhooks PRIMARY KEY (id);
ALTER TABLE ONLY public.workers
    ADD CONSTRAINT pk_workers PRIMARY KEY (id);
ALTER TABLE ONLY public.access_tokens
    ADD CONSTRAINT uq_access_tokens_digest UNIQUE (digest);
ALTER TABLE ONLY public.api_keys
    ADD CONSTRAINT uq_api_keys_digest UNIQUE (digest);
ALTER TABLE ONLY public.credits
    ADD CONSTRAINT uq_credits_customer_id_id_from_invoice UNIQUE (customer_id, id, from_invoice);
ALTER TABLE ONLY public.end_users
    ADD CONSTRAINT uq_end_users_digest UNIQUE (digest);
ALTER TABLE ONLY public.entries
    ADD CONSTRAINT uq_entries_request_id_revision_kind UNIQUE (request_id, revision, kind);
ALTER TABLE ONLY public.invoices
    ADD CONSTRAINT uq_invoices_credit_note_id UNIQUE (credit_note_id);
ALTER TABLE ONLY public.invoices
    ADD CONSTRAINT uq_invoices_number UNIQUE (number);
ALTER TABLE ONLY public.invoices
    ADD CONSTRAINT uq_invoices_series_sequence UNIQUE (series, sequence);
ALTER TABLE ONLY public.rates
    ADD CONSTRAINT uq_rates_digest UNIQUE (digest);
ALTER TABLE ONLY public.tag_sets
    ADD CONSTRAINT uq_tag_sets_digest UNIQUE (digest);
ALTER TABLE ONLY public.webhook_events
    ADD CONSTRAINT uq_webhook_events_once_digest UNIQUE (once_digest);
CREATE INDEX ix_accepted_differences_period ON public.accepted_differences USING btree (period);
CREATE INDEX ix_api_keys_customer_id ON public.api_keys USING btree (customer_id);
CREATE INDEX ix_budgets_customer_id ON public.budgets USING btree (customer_id);
CREATE INDEX ix_budgets_key_id ON public.budgets USING btree (key_id);
CREATE INDEX ix_entries_booked_at_ms ON public.entries USING btree (booked_at_ms);
CREATE INDEX ix_entries_customer_id_booked_at_ms ON public.entries USING btree (customer_id, booked_at_ms);
CREATE INDEX ix_entries_customer_id_id ON public.entries USING btree (customer_id, id);
CREATE INDEX ix_entries_key_id_id ON public.entries USING btree (key_id, id);
CREATE UNIQUE INDEX ix_entries_record_id ON public.entries USING btree (record_id) WHERE (record_id IS NOT NULL);
CREATE INDEX ix_invoices_corrects ON public.invoices USING btree (corrects);
CREATE UNIQUE INDEX ix_invoices_customer_id_period ON public.invoices USING btree (customer_id, period) WHERE (kind = 'invoice'::text);
CREATE INDEX ix_invoices_customer_id_position ON public.invoices USING btree (customer_id, "position");
CREATE INDEX ix_invoices_period_position ON public.invoices USING btree (period, "position");
CREATE INDEX ix_open_requests_worker_id ON public.open_requests USING btree (worker_id);
CREATE INDEX ix_price_withdrawals_price_id ON public.price_withdrawals USING btree (price_id);
CREATE INDEX ix_tag_values_name_value ON public.tag_values USING btree (name, value);
CREATE INDEX ix_webhook_deliveries_next_attempt_at_ms ON public.webhook_deliveries USING btree (next_attempt_at_ms);
CREATE INDEX ix_webhook_deliveries_webhook_id_id ON public.webhook_deliveries USING btree (webhook_id, id);
CREATE TRIGGER accepted_differences_refuse_change BEFORE DELETE OR UPDATE OR TRUNCATE ON public.accepted_differences FOR EACH STATEMENT EXECUTE FUNCTION public.refuse_change();
CREATE TRIGGER credits_refuse_change BEFORE DELETE OR UPDATE OR TRUNCATE ON public.credits FOR EACH STATEMENT EXECUTE FUNCTION public.refuse_change();
CREATE TRIGGER entries_refuse_change BEFORE DELETE OR UPDATE OR TRUNCATE ON public.entries FOR EACH STATEMENT EXECUTE FUNCTION public.refuse_change();
CREATE TRIGGER exchange_rates_refuse_change BEFORE DELETE OR UPDATE OR TRUNCATE ON public.exchange_rates FOR EACH STATEMENT EXECUTE FUNCTION public.refuse_change();
CREATE TRIGGER invoice_runs_refuse_change BEFORE DELETE OR UPDATE OR TRUNCATE ON public.invoice_runs FOR EACH STATEMENT EXECUTE FUNCTION public.refuse_change();
CREATE TRIGGER invoices_refuse_change BEFORE DELETE OR UPDATE OR TRUNCATE ON public.invoices FOR EACH STATEMENT EXECUTE FUNCTION public.refuse_change();
CREATE TRIGGER period_digests_refuse_change BEFORE DELETE OR UPDATE OR TRUNCATE ON public.period_digests FOR EACH STATEMENT EXECUTE FUNCTION public.refuse_change();
CREATE TRIGGER periods_refuse_change BEFORE DELETE OR UPDATE OR TRUNCATE ON public.periods FOR EACH STATEMENT EXECUTE FUNCTION public.refuse_change();
CREATE TRIGGER price_withdrawals_refuse_change BEFORE DELETE OR UPDATE OR TRUNCATE ON public.price_withdrawals FOR EACH STATEMENT EXECUTE FUNCTION public.refuse_change();
CREATE TRIGGER prices_refuse_change BEFORE DELETE OR UPDATE OR TRUNCATE ON public.prices FOR EACH STATEMENT EXECUTE FUNCTION public.refuse_change();
CREATE TRIGGER rates_refuse_change BEFORE DELETE OR UPDATE OR TRUNCATE ON public.rates FOR EACH STATEMENT EXECUTE FUNCTION public.refuse_change();
CREATE TRIGGER tag_sets_refuse_change BEFORE DELETE OR UPDATE OR TRUNCATE ON public.tag_sets FOR EACH STATEMENT EXECUTE FUNCTION public.refuse_change();
CREATE TRIGGER tag_values_refuse_change BEFORE DELETE OR UPDATE OR TRUNCATE ON public.tag_values FOR EACH STATEMENT EXECUTE FUNCTION public.refuse_change();
ALTER TABLE ONLY public.access_tokens
    ADD CONSTRAINT fk_access_tokens_customer_id FOREIGN KEY (customer_id) REFERENCES public.customers(id);
ALTER TABLE ONLY public.api_keys
    ADD CONSTRAINT fk_api_keys_customer_id FOREIGN KEY (customer_id) REFERENCES public.customers(id);
ALTER TABLE ONLY public.invoice_runs
    ADD CONSTRAINT fk_invoice_runs_period FOREIGN KEY (period) REFERENCES public.periods(period);
ALTER TABLE ONLY public.period_digests
    ADD CONSTRAINT fk_period_digests_period FOREIGN KEY (period) REFERENCES public.periods(period);
ALTER TABLE ONLY public.price_withdrawals
    ADD CONSTRAINT fk_price_withdrawals_price_id FOREIGN KEY (price_id) REFERENCES public.prices(id);

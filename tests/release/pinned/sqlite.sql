BEGIN TRANSACTION;
CREATE TABLE accepted_differences (
	entry_id BIGINT NOT NULL, 
	period TEXT NOT NULL, 
	scope TEXT NOT NULL, 
	upstreams TEXT NOT NULL, 
	cause TEXT NOT NULL, 
	currency TEXT NOT NULL, 
	amount_nanos BLOB NOT NULL, 
	CONSTRAINT pk_accepted_differences PRIMARY KEY (entry_id)
);
CREATE TABLE access_tokens (
	id TEXT NOT NULL, 
	digest BLOB NOT NULL, 
	hint TEXT NOT NULL, 
	name TEXT NOT NULL, 
	role TEXT NOT NULL, 
	customer_id TEXT, 
	created_at_ms BIGINT NOT NULL, 
	revoked_at_ms BIGINT, 
	CONSTRAINT pk_access_tokens PRIMARY KEY (id), 
	CONSTRAINT fk_access_tokens_customer_id FOREIGN KEY(customer_id) REFERENCES customers (id), 
	CONSTRAINT uq_access_tokens_digest UNIQUE (digest)
);
INSERT INTO "access_tokens" VALUES('tok_63db8c229430a3db5b2',X'4AE23CEFE2588A99C9C14746515A5C4266F901D28AFA6CC51BAA2D9E81BDDF83','...2ead','admin','admin',NULL,1756713601024,NULL);
INSERT INTO "access_tokens" VALUES('tok_63db8c26617ddf30c27',X'6AC0C0E2DADF830B281189AF9936BD747FEEEC1EF156DC359415E9F3FF276EC6','...315e','portal','reader','globex',1756713605011,NULL);
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0008');
CREATE TABLE api_keys (
	id TEXT NOT NULL, 
	digest BLOB NOT NULL, 
	hint TEXT NOT NULL, 
	adopted BOOLEAN NOT NULL, 
	name TEXT NOT NULL, 
	customer_id TEXT NOT NULL, 
	tags TEXT NOT NULL, 
	models TEXT NOT NULL, 
	upstreams TEXT NOT NULL, 
	requests_per_minute INTEGER, 
	max_concurrent INTEGER, 
	created_at_ms BIGINT NOT NULL, 
	expires_at_ms BIGINT, 
	revoked_at_ms BIGINT, 
	CONSTRAINT pk_api_keys PRIMARY KEY (id), 
	CONSTRAINT fk_api_keys_customer_id FOREIGN KEY(customer_id) REFERENCES customers (id), 
	CONSTRAINT uq_api_keys_digest UNIQUE (digest)
);
INSERT INTO "api_keys" VALUES('key_63db8c2644252fb9d60',X'8A169BC035CABC226451851656C7E17DA785447C79874A4C4C8BA7230CC05E66','...def8',0,'First key','default','{}','[]','[]',NULL,NULL,1756713604891,NULL,NULL);
INSERT INTO "api_keys" VALUES('key_63db8c266379ccd4d9c',X'5F9E44F9A3E63BBE5E0192A7F500E0D42DCEACEA818D6BD691DC67E617141E3B','...a60f',0,'search','acme','{"team":"search"}','["m","routed","gpt-*"]','["mock"]',NULL,NULL,1756713605019,NULL,NULL);
INSERT INTO "api_keys" VALUES('key_63db8c266593f5c25d0',X'2F66A403A5144AA53B4FB1BA5D5438B0019F3141BBEA03C8E57EE9467F40564E','...ex',1,'agent','globex','{}','[]','[]',600,5,1756713605028,NULL,NULL);
INSERT INTO "api_keys" VALUES('key_63db8c266785226e4bf',X'4E5BEF2E831A0108AAB5FBD309905855BDA3E400F6DE297D29081B6D64F2DBD0','...c929',0,'revoked','acme','{}','[]','[]',NULL,NULL,1756713605036,4102441200000,1756713605044);
CREATE TABLE balance_months (
	customer_id TEXT NOT NULL, 
	start_ms BIGINT NOT NULL, 
	bought_nanos BLOB NOT NULL, 
	granted_nanos BLOB NOT NULL, 
	used_nanos BLOB NOT NULL, 
	refunded_nanos BLOB NOT NULL, 
	billed_nanos BLOB NOT NULL, 
	CONSTRAINT pk_balance_months PRIMARY KEY (customer_id, start_ms)
);
INSERT INTO "balance_months" VALUES('globex',1756677600000,100000000000,5000000000,15081250000,0,0);
INSERT INTO "balance_months" VALUES('acme',1756677600000,0,2500000000,35768852800,0,0);
INSERT INTO "balance_months" VALUES('acme',1759269600000,0,0,-1840000000,0,29268852800);
INSERT INTO "balance_months" VALUES('globex',1759269600000,0,0,4500000,20000000000,0);
CREATE TABLE books (
	id INTEGER NOT NULL, 
	ledger_id TEXT NOT NULL, 
	last_entry_id BIGINT NOT NULL, 
	closed_until_ms BIGINT NOT NULL, 
	currency TEXT NOT NULL, 
	timezone TEXT NOT NULL, 
	CONSTRAINT pk_books PRIMARY KEY (id)
);
INSERT INTO "books" VALUES(1,'b6b0132e',31,1759269600000,'EUR','Europe/Berlin');
CREATE TABLE budget_totals (
	budget_id TEXT NOT NULL, 
	period_start_ms BIGINT NOT NULL, 
	spent_nanos BLOB NOT NULL, 
	CONSTRAINT pk_budget_totals PRIMARY KEY (budget_id, period_start_ms)
);
INSERT INTO "budget_totals" VALUES('lifetime',0,33928852800);
INSERT INTO "budget_totals" VALUES('monthly',1756677600000,15035250000);
INSERT INTO "budget_totals" VALUES('monthly',1759269600000,4500000);
CREATE TABLE budgets (
	id TEXT NOT NULL, 
	name TEXT, 
	key_id TEXT, 
	customer_id TEXT, 
	limit_nanos BLOB NOT NULL, 
	period TEXT NOT NULL, 
	hard BOOLEAN NOT NULL, 
	alert_percents TEXT NOT NULL, 
	counts_from_ms BIGINT NOT NULL, 
	created_at_ms BIGINT NOT NULL, 
	CONSTRAINT pk_budgets PRIMARY KEY (id)
);
INSERT INTO "budgets" VALUES('lifetime',NULL,NULL,'acme',900000000000,'total',0,'[]',0,1756713605080);
INSERT INTO "budgets" VALUES('monthly',NULL,'key_63db8c266593f5c25d0',NULL,50000000000,'month',1,'[]',1756677600000,1756713605096);
CREATE TABLE credits (
	number INTEGER NOT NULL, 
	id TEXT NOT NULL, 
	customer_id TEXT NOT NULL, 
	kind TEXT NOT NULL, 
	amount_nanos BLOB NOT NULL, 
	reason TEXT, 
	alert_below_nanos BLOB, 
	booked_at_ms BIGINT NOT NULL, 
	created_at_ms BIGINT NOT NULL, 
	from_invoice BOOLEAN NOT NULL, 
	CONSTRAINT pk_credits PRIMARY KEY (number), 
	CONSTRAINT uq_credits_customer_id_id_from_invoice UNIQUE (customer_id, id, from_invoice)
);
INSERT INTO "credits" VALUES(1,'bought','globex','purchase',100000000000,NULL,10000000000,1756713605109,1756713605109,0);
INSERT INTO "credits" VALUES(2,'welcome','globex','grant',5000000000,'Welcome',21000000000,1756713605116,1756713605117,0);
INSERT INTO "credits" VALUES(3,'trial','acme','grant',2500000000,NULL,500000000,1756713605124,1756713605124,0);
INSERT INTO "credits" VALUES(4,'INV-000001','acme','billed',33268852800,'Invoice INV-000001',NULL,1759395600829,1759395600829,1);
INSERT INTO "credits" VALUES(5,'CN-000001','acme','billed',-4000000000,'Credit note CN-000001',NULL,1759395600875,1759395600875,1);
INSERT INTO "credits" VALUES(6,'returned','globex','refund',20000000000,NULL,NULL,1759395600889,1759395600889,0);
CREATE TABLE customers (
	id TEXT NOT NULL, 
	name TEXT NOT NULL, 
	address TEXT, 
	email TEXT, 
	prepaid BOOLEAN NOT NULL, 
	tax_id TEXT, 
	tax_percent TEXT NOT NULL, 
	tax_note TEXT, 
	payment_days INTEGER NOT NULL, 
	CONSTRAINT pk_customers PRIMARY KEY (id)
);
INSERT INTO "customers" VALUES('default','Default',NULL,NULL,0,NULL,'0',NULL,30);
INSERT INTO "customers" VALUES('acme','Acme Köln GmbH','Domplatz 1',NULL,0,'DE1','19',NULL,30);
INSERT INTO "customers" VALUES('globex','Globex, Inc.',NULL,'ap@globex.example',1,NULL,'0',NULL,30);
CREATE TABLE end_users (
	id INTEGER NOT NULL, 
	digest BLOB, 
	text TEXT, 
	CONSTRAINT pk_end_users PRIMARY KEY (id), 
	CONSTRAINT uq_end_users_digest UNIQUE (digest)
);
INSERT INTO "end_users" VALUES(1,X'C6A12698582FC1104EA24107A2D7268145FF06EF859707729D01FD060897F067','Zoë');
INSERT INTO "end_users" VALUES(2,NULL,NULL);
CREATE TABLE entries (
	id INTEGER NOT NULL, 
	kind TEXT NOT NULL, 
	request_id TEXT, 
	revision INTEGER NOT NULL, 
	record_id TEXT, 
	key_id TEXT, 
	customer_id TEXT NOT NULL, 
	upstream TEXT, 
	provider TEXT, 
	protocol TEXT, 
	requested_model TEXT, 
	model TEXT, 
	service_tier TEXT, 
	upstream_response_id TEXT, 
	status INTEGER, 
	stream BOOLEAN NOT NULL, 
	started_at_ms BIGINT NOT NULL, 
	settled_at_ms BIGINT NOT NULL, 
	booked_at_ms BIGINT NOT NULL, 
	first_token_ms BIGINT, 
	outcome TEXT, 
	usage_source TEXT NOT NULL, 
	flags TEXT NOT NULL, 
	uncached_input_tokens BIGINT NOT NULL, 
	cache_read_tokens BIGINT NOT NULL, 
	cache_write_tokens BIGINT NOT NULL, 
	output_tokens BIGINT NOT NULL, 
	reasoning_tokens BIGINT NOT NULL, 
	details TEXT, 
	cost_nanos BLOB, 
	amount_nanos BLOB, 
	reported_cost TEXT, 
	cost_rates_id BIGINT, 
	sell_rates_id BIGINT, 
	tag_set_id BIGINT, 
	end_user_id BIGINT, 
	corrects BIGINT, 
	reason TEXT, 
	category TEXT, 
	CONSTRAINT pk_entries PRIMARY KEY (id), 
	CONSTRAINT uq_entries_request_id_revision_kind UNIQUE (request_id, revision, kind)
);
INSERT INTO "entries" VALUES(1,'usage','req_1996690f51d52137a947541f90c',0,NULL,'key_63db8c266379ccd4d9c','acme','mock','openai','openai-chat','m','m',NULL,'answer-1',200,1,1758362400029,1758362400035,1758362400029,6,'completed','provider','',1000,0,0,100,0,NULL,10800000,12960000,NULL,1,2,1,1,NULL,NULL,NULL);
INSERT INTO "entries" VALUES(2,'usage','evt:key_63db8c266379ccd4d9c:full',0,'event:a75e15f230049e456cf61e4a77d723da','key_63db8c266379ccd4d9c','acme','mock','openai','openai-chat','m','m','flex',NULL,NULL,0,1757505600000,1758362400099,1757505600000,NULL,'completed','imported','partly_priced',2000000,300000,40000,500001,6000,'{"web_searches":7,"cache_write_1h_tokens":800,"input_audio_tokens":90}',48808170000,58569804000,NULL,1,2,2,1,NULL,NULL,NULL);
INSERT INTO "entries" VALUES(3,'usage','evt:key_63db8c266379ccd4d9c:listed',0,'event:61145987dcdce8ce2f75579a04ea7ee7','key_63db8c266379ccd4d9c','acme',NULL,'openai',NULL,'gpt-4o','gpt-4o',NULL,NULL,NULL,0,1757592000000,1758362400099,1757592000000,NULL,'completed','imported','',0,0,0,70000,0,NULL,630000000,756000000,NULL,3,4,3,2,NULL,NULL,NULL);
INSERT INTO "entries" VALUES(4,'usage','evt:key_63db8c266593f5c25d0:prepaid',0,'event:d9d978e3605290c921437de6f361ae17','key_63db8c266593f5c25d0','globex',NULL,'openai',NULL,'m','m',NULL,NULL,NULL,0,1757678400000,1758362400099,1757678400000,NULL,'completed','imported','',0,0,0,1000000,0,NULL,90000000000,15001000000,NULL,1,5,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "entries" VALUES(5,'usage','evt:key_63db8c266593f5c25d0:august',0,'event:a309231c6e361f401f882ffeaff0317f','key_63db8c266593f5c25d0','globex',NULL,'openai',NULL,'m','m',NULL,NULL,NULL,0,1756555200000,1758362400099,1756677600000,NULL,'completed','imported','',0,0,0,3000,0,NULL,270000000,46000000,NULL,1,5,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "entries" VALUES(6,'usage','evt:key_63db8c266379ccd4d9c:unpriced',0,'event:f91e85dd95ee10d72f377fbb05a9b32a','key_63db8c266379ccd4d9c','acme',NULL,'openai',NULL,'home-made','home-made',NULL,NULL,NULL,0,1757764800000,1758362400099,1757764800000,NULL,'completed','imported','unpriced',0,0,0,500,0,NULL,NULL,NULL,NULL,NULL,NULL,3,NULL,NULL,NULL,NULL);
INSERT INTO "entries" VALUES(7,'usage','req_1996690f52463856445336c0187',0,NULL,'key_63db8c266379ccd4d9c','acme','mock','openai','openai-chat','routed','m-0901','flex','answer-1',200,0,1758362400036,1758362400042,1758362400036,6,'completed','provider','doubtful_usage',900,0,0,80,30,NULL,11250000,13500000,'0.0125',6,7,3,NULL,NULL,NULL,NULL);
INSERT INTO "entries" VALUES(8,'usage','req_1996690f52d485d3ee1318a42f5',0,NULL,'key_63db8c266379ccd4d9c','acme','mock','openai','anthropic-messages','m','m',NULL,'answer-1',200,0,1758362400045,1758362400050,1758362400045,5,'completed','provider','',700,5000,400,60,0,'{"cache_write_1h_tokens":300,"web_searches":2}',26865000,32238000,NULL,1,2,3,NULL,NULL,NULL,NULL);
INSERT INTO "entries" VALUES(9,'usage','req_1996690f53390199f1ca899d8f8',0,NULL,'key_63db8c266379ccd4d9c','acme','mock','openai','openai-chat','m','m',NULL,NULL,429,0,1758362400051,1758362400052,1758362400051,NULL,'upstream_error','none','',0,0,0,0,0,NULL,0,0,NULL,NULL,NULL,3,NULL,NULL,NULL,NULL);
INSERT INTO "entries" VALUES(10,'usage','req_1996690f53a31a9e812d3a65f02',0,NULL,'key_63db8c266593f5c25d0','globex','mock','openai','openai-chat','m','m',NULL,'answer-1',200,1,1758362400058,1758362400073,1758362400058,15,'completed','provider','',1000,0,0,100,0,NULL,10800000,4500000,NULL,1,5,4,1,NULL,NULL,NULL);
INSERT INTO "entries" VALUES(11,'usage','req_1996690f54a839703124c656025',0,NULL,'key_63db8c266593f5c25d0','globex','mock','openai','openai-chat','m','m-0901','flex','answer-1',200,0,1758362400074,1758362400078,1758362400074,4,'completed','provider','doubtful_usage',900,0,0,80,30,NULL,8820000,4000000,'0.0125',1,5,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "entries" VALUES(12,'usage','req_1996690f550d5e3dbcf307717d9',0,NULL,'key_63db8c266593f5c25d0','globex','mock','openai','anthropic-messages','m','m',NULL,'answer-1',200,0,1758362400080,1758362400089,1758362400080,9,'completed','provider','',700,5000,400,60,0,'{"cache_write_1h_tokens":300,"web_searches":2}',26865000,25750000,NULL,1,5,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "entries" VALUES(13,'usage','req_1996690f55b3487a00674e3319d',0,NULL,'key_63db8c266593f5c25d0','globex','mock','openai','openai-chat','m','m',NULL,NULL,429,0,1758362400091,1758362400096,1758362400091,NULL,'upstream_error','none','',0,0,0,0,0,NULL,0,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "entries" VALUES(14,'adjustment',NULL,0,'adjustment:support',NULL,'acme',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,1758362400137,1758362400137,1758362400137,NULL,NULL,'none','',0,0,0,0,0,NULL,3000000000,25000000000,NULL,NULL,NULL,NULL,NULL,NULL,'Support',NULL);
INSERT INTO "entries" VALUES(15,'reversal','req_1996690f51d52137a947541f90c',1,NULL,'key_63db8c266379ccd4d9c','acme','mock','openai','openai-chat','m','m',NULL,'answer-1',200,1,1758362400029,1758362400196,1758362400029,6,'completed','provider','',-1000,0,0,-100,0,NULL,-10800000,-12960000,NULL,1,2,1,1,1,'The output rate was wrong',NULL);
INSERT INTO "entries" VALUES(16,'replacement','req_1996690f51d52137a947541f90c',1,NULL,'key_63db8c266379ccd4d9c','acme','mock','openai','openai-chat','m','m',NULL,'answer-1',200,1,1758362400029,1758362400196,1758362400029,6,'completed','provider','',1000,0,0,100,0,NULL,2700000,3240000,NULL,9,8,1,1,1,'The output rate was wrong',NULL);
INSERT INTO "entries" VALUES(17,'reversal','evt:key_63db8c266379ccd4d9c:full',1,NULL,'key_63db8c266379ccd4d9c','acme','mock','openai','openai-chat','m','m','flex',NULL,NULL,0,1757505600000,1758362400196,1757505600000,NULL,'completed','imported','partly_priced',-2000000,-300000,-40000,-500001,-6000,'{"web_searches":-7,"cache_write_1h_tokens":-800,"input_audio_tokens":-90}',-48808170000,-58569804000,NULL,1,2,2,1,2,'The output rate was wrong',NULL);
INSERT INTO "entries" VALUES(18,'replacement','evt:key_63db8c266379ccd4d9c:full',1,NULL,'key_63db8c266379ccd4d9c','acme','mock','openai','openai-chat','m','m','flex',NULL,NULL,0,1757505600000,1758362400196,1757505600000,NULL,'completed','imported','partly_priced',2000000,300000,40000,500001,6000,'{"web_searches":7,"cache_write_1h_tokens":800,"input_audio_tokens":90}',8308089000,9969706800,NULL,9,8,2,1,2,'The output rate was wrong',NULL);
INSERT INTO "entries" VALUES(19,'reversal','evt:key_63db8c266593f5c25d0:prepaid',1,NULL,'key_63db8c266593f5c25d0','globex',NULL,'openai',NULL,'m','m',NULL,NULL,NULL,0,1757678400000,1758362400196,1757678400000,NULL,'completed','imported','',0,0,0,-1000000,0,NULL,-90000000000,-15001000000,NULL,1,5,NULL,NULL,4,'The output rate was wrong',NULL);
INSERT INTO "entries" VALUES(20,'replacement','evt:key_63db8c266593f5c25d0:prepaid',1,NULL,'key_63db8c266593f5c25d0','globex',NULL,'openai',NULL,'m','m',NULL,NULL,NULL,0,1757678400000,1758362400196,1757678400000,NULL,'completed','imported','',0,0,0,1000000,0,NULL,9000000000,15001000000,NULL,9,5,NULL,NULL,4,'The output rate was wrong',NULL);
INSERT INTO "entries" VALUES(21,'reversal','req_1996690f52d485d3ee1318a42f5',1,NULL,'key_63db8c266379ccd4d9c','acme','mock','openai','anthropic-messages','m','m',NULL,'answer-1',200,0,1758362400045,1758362400196,1758362400045,5,'completed','provider','',-700,-5000,-400,-60,0,'{"cache_write_1h_tokens":-300,"web_searches":-2}',-26865000,-32238000,NULL,1,2,3,NULL,8,'The output rate was wrong',NULL);
INSERT INTO "entries" VALUES(22,'replacement','req_1996690f52d485d3ee1318a42f5',1,NULL,'key_63db8c266379ccd4d9c','acme','mock','openai','anthropic-messages','m','m',NULL,'answer-1',200,0,1758362400045,1758362400196,1758362400045,5,'completed','provider','',700,5000,400,60,0,'{"cache_write_1h_tokens":300,"web_searches":2}',22005000,26406000,NULL,9,8,3,NULL,8,'The output rate was wrong',NULL);
INSERT INTO "entries" VALUES(23,'reversal','req_1996690f53a31a9e812d3a65f02',1,NULL,'key_63db8c266593f5c25d0','globex','mock','openai','openai-chat','m','m',NULL,'answer-1',200,1,1758362400058,1758362400196,1758362400058,15,'completed','provider','',-1000,0,0,-100,0,NULL,-10800000,-4500000,NULL,1,5,4,1,10,'The output rate was wrong',NULL);
INSERT INTO "entries" VALUES(24,'replacement','req_1996690f53a31a9e812d3a65f02',1,NULL,'key_63db8c266593f5c25d0','globex','mock','openai','openai-chat','m','m',NULL,'answer-1',200,1,1758362400058,1758362400196,1758362400058,15,'completed','provider','',1000,0,0,100,0,NULL,2700000,4500000,NULL,9,5,4,1,10,'The output rate was wrong',NULL);
INSERT INTO "entries" VALUES(25,'reversal','req_1996690f54a839703124c656025',1,NULL,'key_63db8c266593f5c25d0','globex','mock','openai','openai-chat','m','m-0901','flex','answer-1',200,0,1758362400074,1758362400196,1758362400074,4,'completed','provider','doubtful_usage',-900,0,0,-80,-30,NULL,-8820000,-4000000,'-0.0125',1,5,NULL,NULL,11,'The output rate was wrong',NULL);
INSERT INTO "entries" VALUES(26,'replacement','req_1996690f54a839703124c656025',1,NULL,'key_63db8c266593f5c25d0','globex','mock','openai','openai-chat','m','m-0901','flex','answer-1',200,0,1758362400074,1758362400196,1758362400074,4,'completed','provider','doubtful_usage',900,0,0,80,30,NULL,2340000,4000000,'0.0125',9,5,NULL,NULL,11,'The output rate was wrong',NULL);
INSERT INTO "entries" VALUES(27,'reversal','req_1996690f550d5e3dbcf307717d9',1,NULL,'key_63db8c266593f5c25d0','globex','mock','openai','anthropic-messages','m','m',NULL,'answer-1',200,0,1758362400080,1758362400196,1758362400080,9,'completed','provider','',-700,-5000,-400,-60,0,'{"cache_write_1h_tokens":-300,"web_searches":-2}',-26865000,-25750000,NULL,1,5,NULL,NULL,12,'The output rate was wrong',NULL);
INSERT INTO "entries" VALUES(28,'replacement','req_1996690f550d5e3dbcf307717d9',1,NULL,'key_63db8c266593f5c25d0','globex','mock','openai','anthropic-messages','m','m',NULL,'answer-1',200,0,1758362400080,1758362400196,1758362400080,9,'completed','provider','',700,5000,400,60,0,'{"cache_write_1h_tokens":300,"web_searches":2}',22005000,25750000,NULL,9,5,NULL,NULL,12,'The output rate was wrong',NULL);
INSERT INTO "entries" VALUES(29,'credit_note',NULL,0,NULL,NULL,'acme',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,1759395600871,1759395600871,1759395600871,NULL,NULL,'none','',0,0,0,0,0,NULL,0,-4000000000,NULL,NULL,NULL,NULL,NULL,NULL,'Credit on INV-000001: An outage',NULL);
INSERT INTO "entries" VALUES(30,'usage','evt:key_63db8c266379ccd4d9c:late',0,'event:6094bf0cf99397b722f500a79f6c786c','key_63db8c266379ccd4d9c','acme',NULL,'openai',NULL,'m','m',NULL,NULL,NULL,0,1759147200000,1759395600881,1759269600000,NULL,'completed','imported','',0,0,0,200000,0,NULL,1800000000,2160000000,NULL,9,8,3,NULL,NULL,NULL,NULL);
INSERT INTO "entries" VALUES(31,'usage','req_199a4265a0ccfd336675641c660',0,NULL,'key_63db8c266593f5c25d0','globex','mock','openai','openai-chat','m','m',NULL,'answer-1',200,1,1759395600908,1759395600922,1759395600908,14,'completed','provider','',1000,0,0,100,0,NULL,2700000,4500000,NULL,9,5,NULL,NULL,NULL,NULL,NULL);
CREATE TABLE entry_blocks (
	block BIGINT NOT NULL, 
	earliest_ms BIGINT NOT NULL, 
	latest_ms BIGINT NOT NULL, 
	CONSTRAINT pk_entry_blocks PRIMARY KEY (block)
)
 WITHOUT ROWID

;
INSERT INTO "entry_blocks" VALUES(0,1756677600000,1759395600908);
CREATE TABLE exchange_rates (
	id INTEGER NOT NULL, 
	currency TEXT NOT NULL, 
	ledger_currency TEXT NOT NULL, 
	rate TEXT NOT NULL, 
	effective_from_ms BIGINT NOT NULL, 
	created_at_ms BIGINT NOT NULL, 
	CONSTRAINT pk_exchange_rates PRIMARY KEY (id)
);
INSERT INTO "exchange_rates" VALUES(1,'USD','EUR','0.9',1735686000000,1756713605051);
CREATE TABLE first_run (
	id INTEGER NOT NULL, 
	at_ms BIGINT NOT NULL, 
	CONSTRAINT pk_first_run PRIMARY KEY (id)
);
INSERT INTO "first_run" VALUES(1,1756713604886);
CREATE TABLE holds (
	request_id TEXT NOT NULL, 
	worker_id TEXT NOT NULL, 
	key_id TEXT NOT NULL, 
	customer_id TEXT NOT NULL, 
	started_at_ms BIGINT NOT NULL, 
	amount_nanos BLOB NOT NULL, 
	CONSTRAINT pk_holds PRIMARY KEY (request_id)
);
INSERT INTO "holds" VALUES('req_199a4265a462733d22edd0e9311','worker_b6b0132e_2ed5139aac3f','key_63db8c266593f5c25d0','globex',1759395600966,16034000);
CREATE TABLE invoice_runs (
	period TEXT NOT NULL, 
	finished_at_ms BIGINT NOT NULL, 
	CONSTRAINT pk_invoice_runs PRIMARY KEY (period), 
	CONSTRAINT fk_invoice_runs_period FOREIGN KEY(period) REFERENCES periods (period)
);
INSERT INTO "invoice_runs" VALUES('2025-08',1759395600806);
INSERT INTO "invoice_runs" VALUES('2025-09',1759395600846);
CREATE TABLE invoices (
	position INTEGER NOT NULL, 
	number TEXT NOT NULL, 
	series TEXT NOT NULL, 
	sequence BIGINT NOT NULL, 
	kind TEXT NOT NULL, 
	customer_id TEXT NOT NULL, 
	period TEXT NOT NULL, 
	issued_at_ms BIGINT NOT NULL, 
	due_at_ms BIGINT NOT NULL, 
	currency TEXT NOT NULL, 
	seller TEXT, 
	buyer TEXT NOT NULL, 
	lines TEXT NOT NULL, 
	exact_nanos BLOB NOT NULL, 
	estimated_nanos BLOB NOT NULL, 
	unpriced_requests BIGINT NOT NULL, 
	subtotal_nanos BLOB NOT NULL, 
	credit_applied_nanos BLOB NOT NULL, 
	grants_applied_nanos BLOB NOT NULL, 
	tax_percent TEXT NOT NULL, 
	tax_nanos BLOB NOT NULL, 
	tax_note TEXT, 
	total_nanos BLOB NOT NULL, 
	credit_note_id TEXT, 
	corrects TEXT, 
	reason TEXT, 
	CONSTRAINT pk_invoices PRIMARY KEY (position), 
	CONSTRAINT uq_invoices_credit_note_id UNIQUE (credit_note_id), 
	CONSTRAINT uq_invoices_number UNIQUE (number), 
	CONSTRAINT uq_invoices_series_sequence UNIQUE (series, sequence)
);
INSERT INTO "invoices" VALUES(1,'INV-000001','INV-',1,'invoice','acme','2025-09',1759395600826,1761991200826,'EUR','{"name":"Example GmbH","address":"1 Example Street","tax_id":"DE000000000","email":null,"payment_details":"DE00 1"}','{"name":"Acme Köln GmbH","address":"Domplatz 1","email":null,"tax_id":"DE1"}','[{"id":"INV-000001.1","kind":"usage","description":"gpt-4o, output tokens","model":"gpt-4o","unit":"output","quantity":70000,"unit_price":"10.8","per":1000000,"amount_nanos":760000000,"rates_ids":[4]},{"id":"INV-000001.2","kind":"usage","description":"home-made, unpriced requests","model":"home-made","unit":"usage","amount_nanos":0,"unpriced":true,"rates_ids":[null]},{"id":"INV-000001.3","kind":"usage","description":"m, input tokens","model":"m","unit":"input","quantity":2001610,"unit_price":"2.16","per":1000000,"amount_nanos":4320000000,"rates_ids":[2,8]},{"id":"INV-000001.4","kind":"usage","description":"m, audio input tokens","model":"m","unit":"input_audio","quantity":90,"unit_price":"2.16","per":1000000,"amount_nanos":0,"rates_ids":[2,8]},{"id":"INV-000001.5","kind":"usage","description":"m, cache read tokens","model":"m","unit":"cache_read","quantity":305000,"unit_price":"0.216","per":1000000,"amount_nanos":70000000,"rates_ids":[2,8]},{"id":"INV-000001.6","kind":"usage","description":"m, cache write tokens","model":"m","unit":"cache_write","quantity":39300,"unit_price":"2.7","per":1000000,"amount_nanos":110000000,"rates_ids":[2,8]},{"id":"INV-000001.7","kind":"usage","description":"m, one-hour cache write tokens","model":"m","unit":"cache_write_1h","quantity":1100,"unit_price":"4.32","per":1000000,"amount_nanos":0,"rates_ids":[2,8]},{"id":"INV-000001.8","kind":"usage","description":"m, output tokens","model":"m","unit":"output","quantity":500161,"unit_price":"10.8","per":1000000,"amount_nanos":5400000000,"rates_ids":[8]},{"id":"INV-000001.9","kind":"usage","description":"m, web searches","model":"m","unit":"web_search","quantity":9,"unit_price":"0.0108","amount_nanos":100000000,"rates_ids":[2,8]},{"id":"INV-000001.10","kind":"usage","description":"m-0901, requests, each at its own price","model":"m-0901","unit":"usage","amount_nanos":10000000,"rates_ids":[7]},{"id":"INV-000001.11","kind":"no_charge","description":"Requests with nothing to charge","amount_nanos":0},{"id":"INV-000001.12","kind":"adjustment","description":"Adjustment: Support","amount_nanos":25000000000,"entry_id":14}]',35768852800,0,1,35770000000,2500000000,2500000000,'19',6320000000,NULL,39590000000,NULL,NULL,NULL);
INSERT INTO "invoices" VALUES(2,'INV-000002','INV-',2,'invoice','globex','2025-09',1759395600844,1761991200844,'EUR','{"name":"Example GmbH","address":"1 Example Street","tax_id":"DE000000000","email":null,"payment_details":"DE00 1"}','{"name":"Globex, Inc.","address":null,"email":"ap@globex.example","tax_id":null}','[{"id":"INV-000002.1","kind":"usage","description":"m, input tokens","model":"m","unit":"input","quantity":1700,"unit_price":"2","per":1000000,"amount_nanos":0,"rates_ids":[5]},{"id":"INV-000002.2","kind":"usage","description":"m, cache read tokens","model":"m","unit":"cache_read","quantity":5000,"unit_price":"0.2","per":1000000,"amount_nanos":0,"rates_ids":[5]},{"id":"INV-000002.3","kind":"usage","description":"m, cache write tokens","model":"m","unit":"cache_write","quantity":100,"unit_price":"2.5","per":1000000,"amount_nanos":0,"rates_ids":[5]},{"id":"INV-000002.4","kind":"usage","description":"m, one-hour cache write tokens","model":"m","unit":"cache_write_1h","quantity":300,"unit_price":"4","per":1000000,"amount_nanos":0,"rates_ids":[5]},{"id":"INV-000002.5","kind":"usage","description":"m, output tokens","model":"m","unit":"output","quantity":1000160,"unit_price":"15","per":1000000,"amount_nanos":15000000000,"rates_ids":[5]},{"id":"INV-000002.6","kind":"usage","description":"m, web searches","model":"m","unit":"web_search","quantity":2,"unit_price":"0.01","amount_nanos":20000000,"rates_ids":[5]},{"id":"INV-000002.7","kind":"usage","description":"m, request fees","model":"m","unit":"request","quantity":3,"unit_price":"0.001","amount_nanos":0,"rates_ids":[5]},{"id":"INV-000002.8","kind":"usage","description":"m-0901, input tokens","model":"m-0901","unit":"input","quantity":900,"unit_price":"2","per":1000000,"amount_nanos":0,"rates_ids":[5]},{"id":"INV-000002.9","kind":"usage","description":"m-0901, output tokens","model":"m-0901","unit":"output","quantity":80,"unit_price":"15","per":1000000,"amount_nanos":0,"rates_ids":[5]},{"id":"INV-000002.10","kind":"usage","description":"m-0901, request fees","model":"m-0901","unit":"request","unit_price":"0.001","amount_nanos":0,"rates_ids":[5]},{"id":"INV-000002.11","kind":"late_usage","description":"Late usage for 2025-08: m, output tokens","model":"m","unit":"output","quantity":3000,"unit_price":"15","per":1000000,"amount_nanos":50000000,"concerns":"2025-08","rates_ids":[5]},{"id":"INV-000002.12","kind":"late_usage","description":"Late usage for 2025-08: m, request fees","model":"m","unit":"request","unit_price":"0.001","amount_nanos":0,"concerns":"2025-08","rates_ids":[5]},{"id":"INV-000002.13","kind":"no_charge","description":"Requests with nothing to charge","amount_nanos":0},{"id":"INV-000002.14","kind":"rounding","description":"Rounding","amount_nanos":10000000}]',15081250000,0,0,15080000000,15080000000,5000000000,'0',0,NULL,0,NULL,NULL,NULL);
INSERT INTO "invoices" VALUES(3,'CN-000001','CN-',1,'credit_note','acme','2025-10',1759395600871,1759395600871,'EUR','{"name":"Example GmbH","address":"1 Example Street","tax_id":"DE000000000","email":null,"payment_details":"DE00 1"}','{"name":"Acme Köln GmbH","address":"Domplatz 1","email":null,"tax_id":"DE1"}','[{"id":"CN-000001.1","kind":"credit_note","description":"Credit on INV-000001 for 2025-09: An outage","amount_nanos":-4000000000,"entry_id":29}]',-4000000000,0,0,-4000000000,0,0,'19',-760000000,NULL,-4760000000,'outage','INV-000001','An outage');
CREATE TABLE open_requests (
	request_id TEXT NOT NULL, 
	worker_id TEXT NOT NULL, 
	started_at_ms BIGINT NOT NULL, 
	record TEXT NOT NULL, 
	CONSTRAINT pk_open_requests PRIMARY KEY (request_id)
);
INSERT INTO "open_requests" VALUES('req_199a4265a462733d22edd0e9311','worker_b6b0132e_2ed5139aac3f',1759395600966,'[["req_199a4265a462733d22edd0e9311",1759395600966,"key_63db8c266593f5c25d0","globex","mock","openai","openai-chat","m",true,{"job":"long"},"ada"],1759395601971,{"usage":{"uncached_input_tokens":8,"output_tokens":40},"source":"counted","model":"m","response_id":"answer-1"},200,7,null]');
CREATE TABLE period_digests (
	period TEXT NOT NULL, 
	entries BIGINT NOT NULL, 
	sha256 TEXT NOT NULL, 
	CONSTRAINT pk_period_digests PRIMARY KEY (period), 
	CONSTRAINT fk_period_digests_period FOREIGN KEY(period) REFERENCES periods (period)
);
INSERT INTO "period_digests" VALUES('2025-08',0,'e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855');
INSERT INTO "period_digests" VALUES('2025-09',28,'12f3639c0db3e6a9f46ee0b32cc076f3473d7949e0d8da2f572dda6e67dddf2e');
CREATE TABLE periods (
	period TEXT NOT NULL, 
	closed_at_ms BIGINT NOT NULL, 
	overridden TEXT NOT NULL, 
	CONSTRAINT pk_periods PRIMARY KEY (period)
);
INSERT INTO "periods" VALUES('2025-08',1758362400016,'[]');
INSERT INTO "periods" VALUES('2025-09',1759395600789,'["Requests are unpriced (1), of home-made."]');
CREATE TABLE price_withdrawals (
	id INTEGER NOT NULL, 
	price_id BIGINT NOT NULL, 
	effective_from_ms BIGINT NOT NULL, 
	created_at_ms BIGINT NOT NULL, 
	CONSTRAINT pk_price_withdrawals PRIMARY KEY (id), 
	CONSTRAINT fk_price_withdrawals_price_id FOREIGN KEY(price_id) REFERENCES prices (id)
);
INSERT INTO "price_withdrawals" VALUES(1,1,1735686000000,1758362400166);
CREATE TABLE prices (
	id INTEGER NOT NULL, 
	side TEXT NOT NULL, 
	model TEXT NOT NULL, 
	customer_id TEXT, 
	upstream TEXT, 
	service_tier TEXT, 
	above_input_tokens BIGINT, 
	currency TEXT NOT NULL, 
	rates TEXT NOT NULL, 
	markup_percent TEXT, 
	effective_from_ms BIGINT NOT NULL, 
	created_at_ms BIGINT NOT NULL, 
	CONSTRAINT pk_prices PRIMARY KEY (id)
);
INSERT INTO "prices" VALUES(1,'cost','m',NULL,NULL,NULL,NULL,'USD','{"input":"2","output":"100","cache_read":"0.2","cache_write":"2.5","cache_write_1h":"4","web_search":"0.01"}',NULL,1735686000000,1756713605058);
INSERT INTO "prices" VALUES(2,'sell','*',NULL,NULL,NULL,NULL,'EUR','{}','20',1735686000000,1756713605069);
INSERT INTO "prices" VALUES(3,'sell','m','globex',NULL,NULL,NULL,'EUR','{"input":"2","output":"15","cache_read":"0.2","cache_write":"2.5","cache_write_1h":"4","web_search":"0.01","request":"0.001"}',NULL,1735686000000,1756713605074);
INSERT INTO "prices" VALUES(4,'cost','m',NULL,NULL,NULL,NULL,'USD','{"input":"2","output":"10","cache_read":"0.2","cache_write":"2.5","cache_write_1h":"4","web_search":"0.01"}',NULL,1735686000000,1758362400179);
CREATE TABLE rate_windows (
	key_id TEXT NOT NULL, 
	seconds TEXT NOT NULL, 
	CONSTRAINT pk_rate_windows PRIMARY KEY (key_id)
);
INSERT INTO "rate_windows" VALUES('key_63db8c266593f5c25d0','[[1759395600967,2]]');
CREATE TABLE rates (
	id INTEGER NOT NULL, 
	digest BLOB, 
	text TEXT, 
	CONSTRAINT pk_rates PRIMARY KEY (id), 
	CONSTRAINT uq_rates_digest UNIQUE (digest)
);
INSERT INTO "rates" VALUES(1,X'1C03BD0B65D9CC164316287A1FFEB70A03E9B88BD0F303D11AD46E1C26EFFE4E','{"origin":"price","price_id":1,"quoted":[["input","2"],["output","100"],["cache_read","0.2"],["cache_write","2.5"],["cache_write_1h","4"],["web_search","0.01"]],"currency":"USD","exchange_rate":"0.9"}');
INSERT INTO "rates" VALUES(2,X'E94A6C67A8DE4C20B6A5C50A2D300357224435D3A1E70E318C1749A3E2535D04','{"origin":"price","price_id":2,"quoted":[["input","2"],["output","100"],["cache_read","0.2"],["cache_write","2.5"],["cache_write_1h","4"],["web_search","0.01"]],"currency":"USD","exchange_rate":"0.9","markup_percent":"20"}');
INSERT INTO "rates" VALUES(3,X'C93B8C5DD07570FF5F5E742E475542E8CA9A58BB2DFA6AA2C194FC6A674631E5','{"origin":"catalogue","listing":"openai/gpt-4o","quoted":[["input","2.5"],["output","10"],["cache_read","1.25"],["web_search","0.01"]],"currency":"USD","exchange_rate":"0.9"}');
INSERT INTO "rates" VALUES(4,X'5C2D04BFF7887A3C3D6EC31B86AA622C7EEE2F704604D1571B65662581AA3C10','{"origin":"catalogue","price_id":2,"listing":"openai/gpt-4o","quoted":[["input","2.5"],["output","10"],["cache_read","1.25"],["web_search","0.01"]],"currency":"USD","exchange_rate":"0.9","markup_percent":"20"}');
INSERT INTO "rates" VALUES(5,X'C2793DBB1FF7C93DD571F7D4A3F0D9E53E3E3B6DFBAF760ACB63D03CE55C1515','{"origin":"price","price_id":3,"quoted":[["input","2"],["output","15"],["cache_read","0.2"],["cache_write","2.5"],["cache_write_1h","4"],["web_search","0.01"],["request","0.001"]],"currency":"EUR"}');
INSERT INTO "rates" VALUES(6,X'67A24416C416679A7A362A9F1D5F04714B56CE044EFF1D50C22FCA811B7BBE83','{"origin":"reported","currency":"USD","exchange_rate":"0.9"}');
INSERT INTO "rates" VALUES(7,X'5B94C5DA925DCA082F5978A47CEABBF17D98DC0BDF87C4F8E62240D9BC5B8605','{"origin":"reported","price_id":2,"currency":"USD","exchange_rate":"0.9","markup_percent":"20"}');
INSERT INTO "rates" VALUES(8,X'047466076D7E1496EA3E93B98C65FE40FFEFC59C7F4B3167C0D1CDD97EBD5063','{"origin":"price","price_id":2,"quoted":[["input","2"],["output","10"],["cache_read","0.2"],["cache_write","2.5"],["cache_write_1h","4"],["web_search","0.01"]],"currency":"USD","exchange_rate":"0.9","markup_percent":"20"}');
INSERT INTO "rates" VALUES(9,X'32DAA74A5CC501C45E4F6CBD8CB82F73C1512290732C81539039EBA3EDBA7868','{"origin":"price","price_id":4,"quoted":[["input","2"],["output","10"],["cache_read","0.2"],["cache_write","2.5"],["cache_write_1h","4"],["web_search","0.01"]],"currency":"USD","exchange_rate":"0.9"}');
CREATE TABLE rollup_key_days (
	start_ms BIGINT NOT NULL, 
	key_id TEXT NOT NULL, 
	customer_id TEXT NOT NULL, 
	requests BIGINT NOT NULL, 
	uncached_input_tokens BIGINT NOT NULL, 
	cache_read_tokens BIGINT NOT NULL, 
	cache_write_tokens BIGINT NOT NULL, 
	output_tokens BIGINT NOT NULL, 
	reasoning_tokens BIGINT NOT NULL, 
	unpriced_requests BIGINT NOT NULL, 
	cost_nanos BLOB NOT NULL, 
	amount_nanos BLOB NOT NULL, 
	estimated_amount_nanos BLOB NOT NULL, 
	CONSTRAINT pk_rollup_key_days PRIMARY KEY (start_ms, key_id, customer_id)
)
 WITHOUT ROWID

;
INSERT INTO "rollup_key_days" VALUES(1756677600000,'key_63db8c266593f5c25d0','globex',1,0,0,0,3000,0,0,270000000,46000000,0);
INSERT INTO "rollup_key_days" VALUES(1757455200000,'key_63db8c266379ccd4d9c','acme',1,2000000,300000,40000,500001,6000,0,8308089000,9969706800,0);
INSERT INTO "rollup_key_days" VALUES(1757541600000,'key_63db8c266379ccd4d9c','acme',1,0,0,0,70000,0,0,630000000,756000000,0);
INSERT INTO "rollup_key_days" VALUES(1757628000000,'key_63db8c266593f5c25d0','globex',1,0,0,0,1000000,0,0,9000000000,15001000000,0);
INSERT INTO "rollup_key_days" VALUES(1757714400000,'key_63db8c266379ccd4d9c','acme',1,0,0,0,500,0,1,0,0,0);
INSERT INTO "rollup_key_days" VALUES(1758319200000,'','acme',0,0,0,0,0,0,0,3000000000,25000000000,0);
INSERT INTO "rollup_key_days" VALUES(1758319200000,'key_63db8c266379ccd4d9c','acme',4,2600,5000,400,240,30,0,35955000,43146000,0);
INSERT INTO "rollup_key_days" VALUES(1758319200000,'key_63db8c266593f5c25d0','globex',4,2600,5000,400,240,30,0,27045000,34250000,0);
INSERT INTO "rollup_key_days" VALUES(1759269600000,'key_63db8c266379ccd4d9c','acme',1,0,0,0,200000,0,0,1800000000,2160000000,0);
INSERT INTO "rollup_key_days" VALUES(1759356000000,'','acme',0,0,0,0,0,0,0,0,-4000000000,0);
INSERT INTO "rollup_key_days" VALUES(1759356000000,'key_63db8c266593f5c25d0','globex',1,1000,0,0,100,0,0,2700000,4500000,0);
CREATE TABLE rollup_key_hours (
	start_ms BIGINT NOT NULL, 
	key_id TEXT NOT NULL, 
	customer_id TEXT NOT NULL, 
	requests BIGINT NOT NULL, 
	uncached_input_tokens BIGINT NOT NULL, 
	cache_read_tokens BIGINT NOT NULL, 
	cache_write_tokens BIGINT NOT NULL, 
	output_tokens BIGINT NOT NULL, 
	reasoning_tokens BIGINT NOT NULL, 
	unpriced_requests BIGINT NOT NULL, 
	cost_nanos BLOB NOT NULL, 
	amount_nanos BLOB NOT NULL, 
	estimated_amount_nanos BLOB NOT NULL, 
	CONSTRAINT pk_rollup_key_hours PRIMARY KEY (start_ms, key_id, customer_id)
)
 WITHOUT ROWID

;
INSERT INTO "rollup_key_hours" VALUES(1756677600000,'key_63db8c266593f5c25d0','globex',1,0,0,0,3000,0,0,270000000,46000000,0);
INSERT INTO "rollup_key_hours" VALUES(1757505600000,'key_63db8c266379ccd4d9c','acme',1,2000000,300000,40000,500001,6000,0,8308089000,9969706800,0);
INSERT INTO "rollup_key_hours" VALUES(1757592000000,'key_63db8c266379ccd4d9c','acme',1,0,0,0,70000,0,0,630000000,756000000,0);
INSERT INTO "rollup_key_hours" VALUES(1757678400000,'key_63db8c266593f5c25d0','globex',1,0,0,0,1000000,0,0,9000000000,15001000000,0);
INSERT INTO "rollup_key_hours" VALUES(1757764800000,'key_63db8c266379ccd4d9c','acme',1,0,0,0,500,0,1,0,0,0);
INSERT INTO "rollup_key_hours" VALUES(1758362400000,'','acme',0,0,0,0,0,0,0,3000000000,25000000000,0);
INSERT INTO "rollup_key_hours" VALUES(1758362400000,'key_63db8c266379ccd4d9c','acme',4,2600,5000,400,240,30,0,35955000,43146000,0);
INSERT INTO "rollup_key_hours" VALUES(1758362400000,'key_63db8c266593f5c25d0','globex',4,2600,5000,400,240,30,0,27045000,34250000,0);
INSERT INTO "rollup_key_hours" VALUES(1759269600000,'key_63db8c266379ccd4d9c','acme',1,0,0,0,200000,0,0,1800000000,2160000000,0);
INSERT INTO "rollup_key_hours" VALUES(1759395600000,'','acme',0,0,0,0,0,0,0,0,-4000000000,0);
INSERT INTO "rollup_key_hours" VALUES(1759395600000,'key_63db8c266593f5c25d0','globex',1,1000,0,0,100,0,0,2700000,4500000,0);
CREATE TABLE rollup_model_days (
	start_ms BIGINT NOT NULL, 
	key_id TEXT NOT NULL, 
	customer_id TEXT NOT NULL, 
	model TEXT NOT NULL, 
	upstream TEXT NOT NULL, 
	protocol TEXT NOT NULL, 
	service_tier TEXT NOT NULL, 
	kind TEXT NOT NULL, 
	outcome TEXT NOT NULL, 
	usage_source TEXT NOT NULL, 
	flags TEXT NOT NULL, 
	cost_rates_id BIGINT NOT NULL, 
	sell_rates_id BIGINT NOT NULL, 
	requests BIGINT NOT NULL, 
	uncached_input_tokens BIGINT NOT NULL, 
	cache_read_tokens BIGINT NOT NULL, 
	cache_write_tokens BIGINT NOT NULL, 
	output_tokens BIGINT NOT NULL, 
	reasoning_tokens BIGINT NOT NULL, 
	unpriced_requests BIGINT NOT NULL, 
	cost_nanos BLOB NOT NULL, 
	amount_nanos BLOB NOT NULL, 
	estimated_amount_nanos BLOB NOT NULL, 
	CONSTRAINT pk_rollup_model_days PRIMARY KEY (start_ms, key_id, customer_id, model, upstream, protocol, service_tier, kind, outcome, usage_source, flags, cost_rates_id, sell_rates_id)
)
 WITHOUT ROWID

;
INSERT INTO "rollup_model_days" VALUES(1756677600000,'key_63db8c266593f5c25d0','globex','m','','','','usage','completed','imported','',1,5,1,0,0,0,3000,0,0,270000000,46000000,0);
INSERT INTO "rollup_model_days" VALUES(1757455200000,'key_63db8c266379ccd4d9c','acme','m','mock','openai-chat','flex','replacement','completed','imported','partly_priced',9,8,1,2000000,300000,40000,500001,6000,0,8308089000,9969706800,0);
INSERT INTO "rollup_model_days" VALUES(1757455200000,'key_63db8c266379ccd4d9c','acme','m','mock','openai-chat','flex','reversal','completed','imported','partly_priced',1,2,-1,-2000000,-300000,-40000,-500001,-6000,0,-48808170000,-58569804000,0);
INSERT INTO "rollup_model_days" VALUES(1757455200000,'key_63db8c266379ccd4d9c','acme','m','mock','openai-chat','flex','usage','completed','imported','partly_priced',1,2,1,2000000,300000,40000,500001,6000,0,48808170000,58569804000,0);
INSERT INTO "rollup_model_days" VALUES(1757541600000,'key_63db8c266379ccd4d9c','acme','gpt-4o','','','','usage','completed','imported','',3,4,1,0,0,0,70000,0,0,630000000,756000000,0);
INSERT INTO "rollup_model_days" VALUES(1757628000000,'key_63db8c266593f5c25d0','globex','m','','','','replacement','completed','imported','',9,5,1,0,0,0,1000000,0,0,9000000000,15001000000,0);
INSERT INTO "rollup_model_days" VALUES(1757628000000,'key_63db8c266593f5c25d0','globex','m','','','','reversal','completed','imported','',1,5,-1,0,0,0,-1000000,0,0,-90000000000,-15001000000,0);
INSERT INTO "rollup_model_days" VALUES(1757628000000,'key_63db8c266593f5c25d0','globex','m','','','','usage','completed','imported','',1,5,1,0,0,0,1000000,0,0,90000000000,15001000000,0);
INSERT INTO "rollup_model_days" VALUES(1757714400000,'key_63db8c266379ccd4d9c','acme','home-made','','','','usage','completed','imported','unpriced',0,0,1,0,0,0,500,0,1,0,0,0);
INSERT INTO "rollup_model_days" VALUES(1758319200000,'','acme','','','','','adjustment','','none','',0,0,0,0,0,0,0,0,0,3000000000,25000000000,0);
INSERT INTO "rollup_model_days" VALUES(1758319200000,'key_63db8c266379ccd4d9c','acme','m','mock','anthropic-messages','','replacement','completed','provider','',9,8,1,700,5000,400,60,0,0,22005000,26406000,0);
INSERT INTO "rollup_model_days" VALUES(1758319200000,'key_63db8c266379ccd4d9c','acme','m','mock','anthropic-messages','','reversal','completed','provider','',1,2,-1,-700,-5000,-400,-60,0,0,-26865000,-32238000,0);
INSERT INTO "rollup_model_days" VALUES(1758319200000,'key_63db8c266379ccd4d9c','acme','m','mock','anthropic-messages','','usage','completed','provider','',1,2,1,700,5000,400,60,0,0,26865000,32238000,0);
INSERT INTO "rollup_model_days" VALUES(1758319200000,'key_63db8c266379ccd4d9c','acme','m','mock','openai-chat','','replacement','completed','provider','',9,8,1,1000,0,0,100,0,0,2700000,3240000,0);
INSERT INTO "rollup_model_days" VALUES(1758319200000,'key_63db8c266379ccd4d9c','acme','m','mock','openai-chat','','reversal','completed','provider','',1,2,-1,-1000,0,0,-100,0,0,-10800000,-12960000,0);
INSERT INTO "rollup_model_days" VALUES(1758319200000,'key_63db8c266379ccd4d9c','acme','m','mock','openai-chat','','usage','completed','provider','',1,2,1,1000,0,0,100,0,0,10800000,12960000,0);
INSERT INTO "rollup_model_days" VALUES(1758319200000,'key_63db8c266379ccd4d9c','acme','m','mock','openai-chat','','usage','upstream_error','none','',0,0,1,0,0,0,0,0,0,0,0,0);
INSERT INTO "rollup_model_days" VALUES(1758319200000,'key_63db8c266379ccd4d9c','acme','m-0901','mock','openai-chat','flex','usage','completed','provider','doubtful_usage',6,7,1,900,0,0,80,30,0,11250000,13500000,0);
INSERT INTO "rollup_model_days" VALUES(1758319200000,'key_63db8c266593f5c25d0','globex','m','mock','anthropic-messages','','replacement','completed','provider','',9,5,1,700,5000,400,60,0,0,22005000,25750000,0);
INSERT INTO "rollup_model_days" VALUES(1758319200000,'key_63db8c266593f5c25d0','globex','m','mock','anthropic-messages','','reversal','completed','provider','',1,5,-1,-700,-5000,-400,-60,0,0,-26865000,-25750000,0);
INSERT INTO "rollup_model_days" VALUES(1758319200000,'key_63db8c266593f5c25d0','globex','m','mock','anthropic-messages','','usage','completed','provider','',1,5,1,700,5000,400,60,0,0,26865000,25750000,0);
INSERT INTO "rollup_model_days" VALUES(1758319200000,'key_63db8c266593f5c25d0','globex','m','mock','openai-chat','','replacement','completed','provider','',9,5,1,1000,0,0,100,0,0,2700000,4500000,0);
INSERT INTO "rollup_model_days" VALUES(1758319200000,'key_63db8c266593f5c25d0','globex','m','mock','openai-chat','','reversal','completed','provider','',1,5,-1,-1000,0,0,-100,0,0,-10800000,-4500000,0);
INSERT INTO "rollup_model_days" VALUES(1758319200000,'key_63db8c266593f5c25d0','globex','m','mock','openai-chat','','usage','completed','provider','',1,5,1,1000,0,0,100,0,0,10800000,4500000,0);
INSERT INTO "rollup_model_days" VALUES(1758319200000,'key_63db8c266593f5c25d0','globex','m','mock','openai-chat','','usage','upstream_error','none','',0,0,1,0,0,0,0,0,0,0,0,0);
INSERT INTO "rollup_model_days" VALUES(1758319200000,'key_63db8c266593f5c25d0','globex','m-0901','mock','openai-chat','flex','replacement','completed','provider','doubtful_usage',9,5,1,900,0,0,80,30,0,2340000,4000000,0);
INSERT INTO "rollup_model_days" VALUES(1758319200000,'key_63db8c266593f5c25d0','globex','m-0901','mock','openai-chat','flex','reversal','completed','provider','doubtful_usage',1,5,-1,-900,0,0,-80,-30,0,-8820000,-4000000,0);
INSERT INTO "rollup_model_days" VALUES(1758319200000,'key_63db8c266593f5c25d0','globex','m-0901','mock','openai-chat','flex','usage','completed','provider','doubtful_usage',1,5,1,900,0,0,80,30,0,8820000,4000000,0);
INSERT INTO "rollup_model_days" VALUES(1759269600000,'key_63db8c266379ccd4d9c','acme','m','','','','usage','completed','imported','',9,8,1,0,0,0,200000,0,0,1800000000,2160000000,0);
INSERT INTO "rollup_model_days" VALUES(1759356000000,'','acme','','','','','credit_note','','none','',0,0,0,0,0,0,0,0,0,0,-4000000000,0);
INSERT INTO "rollup_model_days" VALUES(1759356000000,'key_63db8c266593f5c25d0','globex','m','mock','openai-chat','','usage','completed','provider','',9,5,1,1000,0,0,100,0,0,2700000,4500000,0);
CREATE TABLE rollup_tag_days (
	start_ms BIGINT NOT NULL, 
	key_id TEXT NOT NULL, 
	customer_id TEXT NOT NULL, 
	tag_set_id BIGINT NOT NULL, 
	end_user_id BIGINT NOT NULL, 
	requests BIGINT NOT NULL, 
	uncached_input_tokens BIGINT NOT NULL, 
	cache_read_tokens BIGINT NOT NULL, 
	cache_write_tokens BIGINT NOT NULL, 
	output_tokens BIGINT NOT NULL, 
	reasoning_tokens BIGINT NOT NULL, 
	unpriced_requests BIGINT NOT NULL, 
	cost_nanos BLOB NOT NULL, 
	amount_nanos BLOB NOT NULL, 
	estimated_amount_nanos BLOB NOT NULL, 
	CONSTRAINT pk_rollup_tag_days PRIMARY KEY (start_ms, key_id, customer_id, tag_set_id, end_user_id)
)
 WITHOUT ROWID

;
INSERT INTO "rollup_tag_days" VALUES(1756677600000,'key_63db8c266593f5c25d0','globex',0,0,1,0,0,0,3000,0,0,270000000,46000000,0);
INSERT INTO "rollup_tag_days" VALUES(1757455200000,'key_63db8c266379ccd4d9c','acme',2,1,1,2000000,300000,40000,500001,6000,0,8308089000,9969706800,0);
INSERT INTO "rollup_tag_days" VALUES(1757541600000,'key_63db8c266379ccd4d9c','acme',3,2,1,0,0,0,70000,0,0,630000000,756000000,0);
INSERT INTO "rollup_tag_days" VALUES(1757628000000,'key_63db8c266593f5c25d0','globex',0,0,1,0,0,0,1000000,0,0,9000000000,15001000000,0);
INSERT INTO "rollup_tag_days" VALUES(1757714400000,'key_63db8c266379ccd4d9c','acme',3,0,1,0,0,0,500,0,1,0,0,0);
INSERT INTO "rollup_tag_days" VALUES(1758319200000,'','acme',0,0,0,0,0,0,0,0,0,3000000000,25000000000,0);
INSERT INTO "rollup_tag_days" VALUES(1758319200000,'key_63db8c266379ccd4d9c','acme',1,1,1,1000,0,0,100,0,0,2700000,3240000,0);
INSERT INTO "rollup_tag_days" VALUES(1758319200000,'key_63db8c266379ccd4d9c','acme',3,0,3,1600,5000,400,140,30,0,33255000,39906000,0);
INSERT INTO "rollup_tag_days" VALUES(1758319200000,'key_63db8c266593f5c25d0','globex',0,0,3,1600,5000,400,140,30,0,24345000,29750000,0);
INSERT INTO "rollup_tag_days" VALUES(1758319200000,'key_63db8c266593f5c25d0','globex',4,1,1,1000,0,0,100,0,0,2700000,4500000,0);
INSERT INTO "rollup_tag_days" VALUES(1759269600000,'key_63db8c266379ccd4d9c','acme',3,0,1,0,0,0,200000,0,0,1800000000,2160000000,0);
INSERT INTO "rollup_tag_days" VALUES(1759356000000,'','acme',0,0,0,0,0,0,0,0,0,0,-4000000000,0);
INSERT INTO "rollup_tag_days" VALUES(1759356000000,'key_63db8c266593f5c25d0','globex',0,0,1,1000,0,0,100,0,0,2700000,4500000,0);
CREATE TABLE set_aside (
	id TEXT NOT NULL, 
	set_aside_at_ms BIGINT NOT NULL, 
	started_at_ms BIGINT, 
	request_id TEXT, 
	reason TEXT NOT NULL, 
	record BLOB NOT NULL, 
	CONSTRAINT pk_set_aside PRIMARY KEY (id)
);
CREATE TABLE stripe_objects (
	mode TEXT NOT NULL, 
	kind TEXT NOT NULL, 
	our_id TEXT NOT NULL, 
	stripe_id TEXT NOT NULL, 
	linked_at_ms BIGINT NOT NULL, 
	CONSTRAINT pk_stripe_objects PRIMARY KEY (mode, kind, our_id)
);
CREATE TABLE tag_sets (
	id INTEGER NOT NULL, 
	digest BLOB, 
	text TEXT, 
	CONSTRAINT pk_tag_sets PRIMARY KEY (id), 
	CONSTRAINT uq_tag_sets_digest UNIQUE (digest)
);
INSERT INTO "tag_sets" VALUES(1,X'6ABB848B8D9A864DEBE747A0D22B10089D80FB2460D41A39C0E8105BAC7D0E75','{"env":"prod","team":"search"}');
INSERT INTO "tag_sets" VALUES(2,X'84AD6B8129259EDEF18D0107298F412009F011CFDF1CB7F4B500BFA8B9D69083','{"a":"1","team":"search","z":"é"}');
INSERT INTO "tag_sets" VALUES(3,X'63FCF311E5D2B252273B4F09212CF6165B7334A6A587FE14A56035BD6C8FA40C','{"team":"search"}');
INSERT INTO "tag_sets" VALUES(4,X'FDF65BC0FCACE2D9FAA201074629F8B59F8FED36951697309A4DF91BE5B0261B','{"env":"prod"}');
CREATE TABLE tag_values (
	tag_set_id BIGINT NOT NULL, 
	name TEXT NOT NULL, 
	value TEXT NOT NULL, 
	CONSTRAINT pk_tag_values PRIMARY KEY (tag_set_id, name)
);
INSERT INTO "tag_values" VALUES(1,'env','prod');
INSERT INTO "tag_values" VALUES(1,'team','search');
INSERT INTO "tag_values" VALUES(2,'a','1');
INSERT INTO "tag_values" VALUES(2,'team','search');
INSERT INTO "tag_values" VALUES(2,'z','é');
INSERT INTO "tag_values" VALUES(3,'team','search');
INSERT INTO "tag_values" VALUES(4,'env','prod');
CREATE TABLE versions (
	name TEXT NOT NULL, 
	number BIGINT NOT NULL, 
	CONSTRAINT pk_versions PRIMARY KEY (name)
);
INSERT INTO "versions" VALUES('accounts',9);
INSERT INTO "versions" VALUES('webhooks',2);
INSERT INTO "versions" VALUES('prices',6);
INSERT INTO "versions" VALUES('budgets',2);
INSERT INTO "versions" VALUES('credits',3);
CREATE TABLE webhook_deliveries (
	id INTEGER NOT NULL, 
	webhook_id TEXT NOT NULL, 
	event_id TEXT NOT NULL, 
	state TEXT NOT NULL, 
	next_attempt_at_ms BIGINT, 
	attempts TEXT NOT NULL, 
	CONSTRAINT pk_webhook_deliveries PRIMARY KEY (id)
);
CREATE TABLE webhook_events (
	id TEXT NOT NULL, 
	type TEXT NOT NULL, 
	once_digest BLOB NOT NULL, 
	body TEXT NOT NULL, 
	created_at_ms BIGINT NOT NULL, 
	CONSTRAINT pk_webhook_events PRIMARY KEY (id), 
	CONSTRAINT uq_webhook_events_once_digest UNIQUE (once_digest)
);
CREATE TABLE webhooks (
	id TEXT NOT NULL, 
	url TEXT NOT NULL, 
	events TEXT NOT NULL, 
	enabled BOOLEAN NOT NULL, 
	secret TEXT NOT NULL, 
	previous_secret TEXT, 
	rotated_at_ms BIGINT, 
	created_at_ms BIGINT NOT NULL, 
	CONSTRAINT pk_webhooks PRIMARY KEY (id)
);
INSERT INTO "webhooks" VALUES('wh_63db8c265a39a0b3905','https://hooks.invalid/metering','["balance.low"]',0,'whsec_8j4oIHfjoD54/eidaZyoo3xqLoywPuHlst0SiQlOTT0=',NULL,NULL,1756713604981);
CREATE TABLE workers (
	id TEXT NOT NULL, 
	host TEXT NOT NULL, 
	lease_until_ms BIGINT NOT NULL, 
	caught_up_to_ms BIGINT NOT NULL, 
	backlog_bytes BIGINT NOT NULL, 
	CONSTRAINT pk_workers PRIMARY KEY (id)
);
INSERT INTO "workers" VALUES('worker_b6b0132e_2ed5139aac3f','host',1759395631946,1759395601895,0);
CREATE INDEX ix_entries_booked_at_ms ON entries (booked_at_ms);
CREATE INDEX ix_entries_customer_id_booked_at_ms ON entries (customer_id, booked_at_ms);
CREATE INDEX ix_entries_customer_id_id ON entries (customer_id, id);
CREATE INDEX ix_entries_key_id_id ON entries (key_id, id);
CREATE UNIQUE INDEX ix_entries_record_id ON entries (record_id) WHERE record_id IS NOT NULL;
CREATE INDEX ix_open_requests_worker_id ON open_requests (worker_id);
CREATE INDEX ix_tag_values_name_value ON tag_values (name, value);
CREATE TRIGGER entries_refuse_update BEFORE UPDATE ON entries BEGIN SELECT RAISE(ABORT, 'entries is append-only'); END;
CREATE TRIGGER entries_refuse_delete BEFORE DELETE ON entries BEGIN SELECT RAISE(ABORT, 'entries is append-only'); END;
CREATE TRIGGER tag_sets_refuse_update BEFORE UPDATE ON tag_sets BEGIN SELECT RAISE(ABORT, 'tag_sets is append-only'); END;
CREATE TRIGGER tag_sets_refuse_delete BEFORE DELETE ON tag_sets BEGIN SELECT RAISE(ABORT, 'tag_sets is append-only'); END;
CREATE TRIGGER tag_values_refuse_update BEFORE UPDATE ON tag_values BEGIN SELECT RAISE(ABORT, 'tag_values is append-only'); END;
CREATE TRIGGER tag_values_refuse_delete BEFORE DELETE ON tag_values BEGIN SELECT RAISE(ABORT, 'tag_values is append-only'); END;
CREATE INDEX ix_api_keys_customer_id ON api_keys (customer_id);
CREATE INDEX ix_price_withdrawals_price_id ON price_withdrawals (price_id);
CREATE TRIGGER exchange_rates_refuse_update BEFORE UPDATE ON exchange_rates BEGIN SELECT RAISE(ABORT, 'exchange_rates is append-only'); END;
CREATE TRIGGER exchange_rates_refuse_delete BEFORE DELETE ON exchange_rates BEGIN SELECT RAISE(ABORT, 'exchange_rates is append-only'); END;
CREATE TRIGGER prices_refuse_update BEFORE UPDATE ON prices BEGIN SELECT RAISE(ABORT, 'prices is append-only'); END;
CREATE TRIGGER prices_refuse_delete BEFORE DELETE ON prices BEGIN SELECT RAISE(ABORT, 'prices is append-only'); END;
CREATE TRIGGER rates_refuse_update BEFORE UPDATE ON rates BEGIN SELECT RAISE(ABORT, 'rates is append-only'); END;
CREATE TRIGGER rates_refuse_delete BEFORE DELETE ON rates BEGIN SELECT RAISE(ABORT, 'rates is append-only'); END;
CREATE TRIGGER price_withdrawals_refuse_update BEFORE UPDATE ON price_withdrawals BEGIN SELECT RAISE(ABORT, 'price_withdrawals is append-only'); END;
CREATE TRIGGER price_withdrawals_refuse_delete BEFORE DELETE ON price_withdrawals BEGIN SELECT RAISE(ABORT, 'price_withdrawals is append-only'); END;
CREATE INDEX ix_budgets_customer_id ON budgets (customer_id);
CREATE INDEX ix_budgets_key_id ON budgets (key_id);
CREATE INDEX ix_webhook_deliveries_next_attempt_at_ms ON webhook_deliveries (next_attempt_at_ms);
CREATE INDEX ix_webhook_deliveries_webhook_id_id ON webhook_deliveries (webhook_id, id);
CREATE TRIGGER credits_refuse_update BEFORE UPDATE ON credits BEGIN SELECT RAISE(ABORT, 'credits is append-only'); END;
CREATE TRIGGER credits_refuse_delete BEFORE DELETE ON credits BEGIN SELECT RAISE(ABORT, 'credits is append-only'); END;
CREATE INDEX ix_invoices_corrects ON invoices (corrects);
CREATE UNIQUE INDEX ix_invoices_customer_id_period ON invoices (customer_id, period) WHERE kind = 'invoice';
CREATE INDEX ix_invoices_customer_id_position ON invoices (customer_id, position);
CREATE INDEX ix_invoices_period_position ON invoices (period, position);
CREATE TRIGGER invoices_refuse_update BEFORE UPDATE ON invoices BEGIN SELECT RAISE(ABORT, 'invoices is append-only'); END;
CREATE TRIGGER invoices_refuse_delete BEFORE DELETE ON invoices BEGIN SELECT RAISE(ABORT, 'invoices is append-only'); END;
CREATE TRIGGER periods_refuse_update BEFORE UPDATE ON periods BEGIN SELECT RAISE(ABORT, 'periods is append-only'); END;
CREATE TRIGGER periods_refuse_delete BEFORE DELETE ON periods BEGIN SELECT RAISE(ABORT, 'periods is append-only'); END;
CREATE TRIGGER invoice_runs_refuse_update BEFORE UPDATE ON invoice_runs BEGIN SELECT RAISE(ABORT, 'invoice_runs is append-only'); END;
CREATE TRIGGER invoice_runs_refuse_delete BEFORE DELETE ON invoice_runs BEGIN SELECT RAISE(ABORT, 'invoice_runs is append-only'); END;
CREATE TRIGGER period_digests_refuse_update BEFORE UPDATE ON period_digests BEGIN SELECT RAISE(ABORT, 'period_digests is append-only'); END;
CREATE TRIGGER period_digests_refuse_delete BEFORE DELETE ON period_digests BEGIN SELECT RAISE(ABORT, 'period_digests is append-only'); END;
CREATE INDEX ix_accepted_differences_period ON accepted_differences (period);
CREATE TRIGGER accepted_differences_refuse_update BEFORE UPDATE ON accepted_differences BEGIN SELECT RAISE(ABORT, 'accepted_differences is append-only'); END;
CREATE TRIGGER accepted_differences_refuse_delete BEFORE DELETE ON accepted_differences BEGIN SELECT RAISE(ABORT, 'accepted_differences is append-only'); END;
CREATE VIEW report_entries AS 
            SELECT r.id, kind, request_id, key_id, customer_id, upstream, protocol, requested_model, model,
                service_tier, status, stream, strftime('%Y-%m-%dT%H:%M:%fZ', started_at_ms / 1000.0, 'unixepoch') AS started_at,
                strftime('%Y-%m-%dT%H:%M:%fZ', settled_at_ms / 1000.0, 'unixepoch') AS settled_at, strftime('%Y-%m-%dT%H:%M:%fZ', booked_at_ms / 1000.0, 'unixepoch') AS booked_at, booked_at_ms,
                first_token_ms, outcome, usage_source, flags,
                CASE WHEN kind IN ('usage', 'replacement') THEN 1 WHEN kind = 'reversal' THEN -1 ELSE 0 END AS requests,
                uncached_input_tokens, cache_read_tokens, cache_write_tokens, output_tokens, reasoning_tokens, (SELECT currency FROM books) AS currency, (CASE substr(cost_nanos, 1, 1) WHEN '-' THEN '-' ELSE '' END || CASE WHEN length(ltrim(cost_nanos, '-')) > 9 THEN substr(ltrim(cost_nanos, '-'), 1, length(ltrim(cost_nanos, '-')) - 9) ELSE '0' END || '.' || substr('000000000' || ltrim(cost_nanos, '-'), -9)) AS cost,
        (CASE substr(amount_nanos, 1, 1) WHEN '-' THEN '-' ELSE '' END || CASE WHEN length(ltrim(amount_nanos, '-')) > 9 THEN substr(ltrim(amount_nanos, '-'), 1, length(ltrim(amount_nanos, '-')) - 9) ELSE '0' END || '.' || substr('000000000' || ltrim(amount_nanos, '-'), -9)) AS amount, cost_nanos, amount_nanos, COALESCE(t.text, '{}') AS tags,
        u.text AS end_user, corrects, reason, category
            FROM entries r LEFT JOIN tag_sets t ON t.id = r.tag_set_id LEFT JOIN end_users u ON u.id = r.end_user_id;
CREATE VIEW report_daily_usage AS 
            SELECT strftime('%Y-%m-%dT%H:%M:%fZ', start_ms / 1000.0, 'unixepoch') AS day_starts_at, start_ms AS day_starts_at_ms, NULLIF(r.key_id, '') AS key_id, NULLIF(r.customer_id, '') AS customer_id, NULLIF(r.model, '') AS model, NULLIF(r.upstream, '') AS upstream, NULLIF(r.protocol, '') AS protocol, NULLIF(r.service_tier, '') AS service_tier, NULLIF(r.outcome, '') AS outcome, kind, usage_source,
                flags, requests, uncached_input_tokens, cache_read_tokens, cache_write_tokens, output_tokens, reasoning_tokens, unpriced_requests, (SELECT currency FROM books) AS currency, (CASE substr(cost_nanos, 1, 1) WHEN '-' THEN '-' ELSE '' END || CASE WHEN length(ltrim(cost_nanos, '-')) > 9 THEN substr(ltrim(cost_nanos, '-'), 1, length(ltrim(cost_nanos, '-')) - 9) ELSE '0' END || '.' || substr('000000000' || ltrim(cost_nanos, '-'), -9)) AS cost,
        (CASE substr(amount_nanos, 1, 1) WHEN '-' THEN '-' ELSE '' END || CASE WHEN length(ltrim(amount_nanos, '-')) > 9 THEN substr(ltrim(amount_nanos, '-'), 1, length(ltrim(amount_nanos, '-')) - 9) ELSE '0' END || '.' || substr('000000000' || ltrim(amount_nanos, '-'), -9)) AS amount, cost_nanos, amount_nanos, (CASE substr(estimated_amount_nanos, 1, 1) WHEN '-' THEN '-' ELSE '' END || CASE WHEN length(ltrim(estimated_amount_nanos, '-')) > 9 THEN substr(ltrim(estimated_amount_nanos, '-'), 1, length(ltrim(estimated_amount_nanos, '-')) - 9) ELSE '0' END || '.' || substr('000000000' || ltrim(estimated_amount_nanos, '-'), -9)) AS estimated_amount
            FROM rollup_model_days r;
CREATE VIEW report_daily_tags AS SELECT strftime('%Y-%m-%dT%H:%M:%fZ', start_ms / 1000.0, 'unixepoch') AS day_starts_at, start_ms AS day_starts_at_ms, NULLIF(r.key_id, '') AS key_id, NULLIF(r.customer_id, '') AS customer_id, COALESCE(t.text, '{}') AS tags,
        u.text AS end_user, requests, uncached_input_tokens, cache_read_tokens, cache_write_tokens, output_tokens, reasoning_tokens, unpriced_requests, (SELECT currency FROM books) AS currency, (CASE substr(cost_nanos, 1, 1) WHEN '-' THEN '-' ELSE '' END || CASE WHEN length(ltrim(cost_nanos, '-')) > 9 THEN substr(ltrim(cost_nanos, '-'), 1, length(ltrim(cost_nanos, '-')) - 9) ELSE '0' END || '.' || substr('000000000' || ltrim(cost_nanos, '-'), -9)) AS cost,
        (CASE substr(amount_nanos, 1, 1) WHEN '-' THEN '-' ELSE '' END || CASE WHEN length(ltrim(amount_nanos, '-')) > 9 THEN substr(ltrim(amount_nanos, '-'), 1, length(ltrim(amount_nanos, '-')) - 9) ELSE '0' END || '.' || substr('000000000' || ltrim(amount_nanos, '-'), -9)) AS amount, cost_nanos, amount_nanos, (CASE substr(estimated_amount_nanos, 1, 1) WHEN '-' THEN '-' ELSE '' END || CASE WHEN length(ltrim(estimated_amount_nanos, '-')) > 9 THEN substr(ltrim(estimated_amount_nanos, '-'), 1, length(ltrim(estimated_amount_nanos, '-')) - 9) ELSE '0' END || '.' || substr('000000000' || ltrim(estimated_amount_nanos, '-'), -9)) AS estimated_amount FROM rollup_tag_days r LEFT JOIN tag_sets t ON t.id = r.tag_set_id LEFT JOIN end_users u ON u.id = r.end_user_id;
COMMIT;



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

COMMENT ON SCHEMA public IS '';

CREATE SCHEMA sharding;

CREATE FUNCTION sharding.admit(call_scheme text, call_slot integer, call_key text) RETURNS void
    LANGUAGE plpgsql
    AS $$
DECLARE
    known_scheme text;
    slot_state   text;
    unused       text; -- an assignment is much cheaper than PERFORM
BEGIN
    -- The lock only announces this transaction to the mover. It must come
    -- before the snapshot of the SELECT, which is why they are two statements.
    unused := pg_advisory_xact_lock_shared(1936224868, call_slot);
    SELECT s.scheme, f.state INTO known_scheme, slot_state
    FROM sharding.store s LEFT JOIN sharding.fences f ON f.slot = call_slot;

    IF known_scheme <> call_scheme THEN
        RAISE 'the database has scheme %, not %', known_scheme, call_scheme USING ERRCODE = 'SH002';
    ELSIF slot_state IS NULL OR slot_state NOT IN ('serving', 'tracking') THEN
        RAISE 'slot % is %', call_slot, coalesce(slot_state, 'unfenced') USING ERRCODE = 'SH001';
    END IF;

    IF current_setting('transaction_isolation') IN ('repeatable read', 'serializable') THEN
        unused := sharding.confirm(call_slot); -- here the snapshot is older than the lock
    END IF;

    -- The triggers let a row by, without a call, if its slot and key equal the pass.
    unused := set_config('sharding.slot', call_slot::text, true)
        || set_config('sharding.key', call_key, true)
        || set_config('sharding.state', slot_state, true)
        || set_config('sharding.pass', CASE slot_state WHEN 'serving' THEN call_slot || ' ' || call_key ELSE 'none' END, true);
END $$;

CREATE FUNCTION sharding.admit_view(call_scheme text, call_slots integer[]) RETURNS void
    LANGUAGE plpgsql STABLE
    AS $$
DECLARE
    known_scheme text := (SELECT scheme FROM sharding.store);
BEGIN
    IF known_scheme <> call_scheme THEN
        RAISE 'the database has scheme %, not %', known_scheme, call_scheme USING ERRCODE = 'SH002';
    ELSIF (SELECT count(*) FROM sharding.fences
           WHERE slot = ANY (call_slots) AND state IN ('serving', 'tracking')) < cardinality(call_slots) THEN
        RAISE 'not every slot is served here' USING ERRCODE = 'SH001';
    END IF;
END $$;

CREATE FUNCTION sharding.confirm(call_slot integer) RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
BEGIN
    PERFORM FROM sharding.fences WHERE slot = call_slot FOR SHARE;
    RAISE SQLSTATE 'SH000';
EXCEPTION
    WHEN SQLSTATE 'SH000' THEN NULL;
    WHEN serialization_failure THEN
        RAISE 'the fence of slot % has changed', call_slot USING ERRCODE = 'SH001';
END $$;

CREATE FUNCTION sharding.hashed(key text) RETURNS text
    LANGUAGE sql STABLE
    AS $$
    SELECT coalesce(substring(key FROM '^[^{]*[{]([^}]+)[}]'), key) FROM sharding.store WHERE scheme LIKE '%+tags/%'
    UNION ALL
    SELECT key FROM sharding.store WHERE scheme NOT LIKE '%+tags/%'
$$;

CREATE FUNCTION sharding.track() RETURNS trigger
    LANGUAGE plpgsql
    AS $_$
DECLARE
    call_slot integer := current_setting('sharding.slot');
    call_key  text := current_setting('sharding.key');
    row_slot  integer;
    row_key   text;
BEGIN
    EXECUTE format('SELECT ($1).sharding_slot, ($1).%I::text', TG_ARGV[0]) INTO row_slot, row_key
    USING CASE TG_ARGV[1] WHEN 'new' THEN NEW ELSE OLD END;

    IF row_slot <> call_slot OR row_key IS NULL THEN
        RAISE 'a call for key % in slot % changed a row of % with key % in slot %',
            quote_literal(call_key), call_slot, TG_RELID::regclass, quote_nullable(row_key), row_slot USING ERRCODE = 'SH003';
    ELSIF row_key <> call_key THEN
        IF sharding.hashed(row_key) <> sharding.hashed(call_key) THEN
            RAISE 'a call for key % changed a row of % with key %',
                quote_literal(call_key), TG_RELID::regclass, quote_literal(row_key) USING ERRCODE = 'SH003';
        END IF;
    END IF;

    IF current_setting('sharding.state') = 'tracking' AND current_setting('sharding.pass') <> call_slot || ' ' || row_key THEN
        INSERT INTO sharding.marks (slot, key) VALUES (call_slot, row_key);
        PERFORM set_config('sharding.pass', call_slot || ' ' || row_key, true); -- one mark is enough
    END IF;
    RETURN NULL;
END $_$;

SET default_tablespace = '';

SET default_table_access_method = heap;

CREATE TABLE public.lines (
    order_id integer,
    buyer integer,
    note text,
    sharding_slot integer DEFAULT (NULLIF(current_setting('sharding.slot'::text, true), ''::text))::integer NOT NULL
);

CREATE TABLE public.orders (
    id integer NOT NULL,
    user_id integer,
    sharding_slot integer DEFAULT (NULLIF(current_setting('sharding.slot'::text, true), ''::text))::integer NOT NULL
);

CREATE TABLE public.users (
    id integer NOT NULL,
    sharding_slot integer DEFAULT (NULLIF(current_setting('sharding.slot'::text, true), ''::text))::integer NOT NULL
);

CREATE TABLE sharding.fences (
    slot integer NOT NULL,
    epoch bigint DEFAULT 0 NOT NULL,
    state text DEFAULT 'unfenced'::text NOT NULL,
    batch bigint DEFAULT 0 NOT NULL,
    CONSTRAINT fences_state_check CHECK ((state = ANY (ARRAY['unfenced'::text, 'importing'::text, 'tracking'::text, 'frozen'::text, 'serving'::text, 'gone'::text])))
)
WITH (fillfactor='45');

CREATE TABLE sharding.marks (
    slot integer NOT NULL,
    key text NOT NULL COLLATE pg_catalog."C",
    version bigint NOT NULL
);

ALTER TABLE sharding.marks ALTER COLUMN version ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME sharding.marks_version_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);

CREATE TABLE sharding.store (
    single boolean DEFAULT true NOT NULL,
    format integer NOT NULL,
    scheme text,
    CONSTRAINT store_single_check CHECK (single)
);

CREATE TABLE sharding.tables (
    name regclass NOT NULL,
    key name NOT NULL
);

INSERT INTO public.lines VALUES
	(1, 1, 'copied', 4),
	(3, 3, 'copied', 4),
	(6, 6, 'copied', 7),
	(7, 7, 'copied', 7),
	(8, 8, 'copied', 4),
	(10, 10, 'copied', 7),
	(11, 11, 'copied', 2),
	(0, 0, 'marked', 12),
	(2, 2, 'marked', 11),
	(4, 4, 'marked', 9),
	(5, 5, 'marked', 13),
	(9, 9, 'marked', 10);

INSERT INTO public.orders VALUES
	(0, 0, 12),
	(1, 1, 4),
	(2, 2, 11),
	(3, 3, 4),
	(4, 4, 9),
	(5, 5, 13),
	(6, 6, 7),
	(7, 7, 7),
	(8, 8, 4),
	(9, 9, 10),
	(10, 10, 7),
	(11, 11, 2);

INSERT INTO public.users VALUES
	(0, 12),
	(1, 4),
	(2, 11),
	(3, 4),
	(4, 9),
	(5, 13),
	(6, 7),
	(7, 7),
	(8, 4),
	(9, 10),
	(10, 7),
	(11, 2);

INSERT INTO sharding.fences VALUES
	(8, 4, 'tracking', 0),
	(9, 4, 'tracking', 0),
	(10, 4, 'tracking', 0),
	(11, 4, 'tracking', 0),
	(12, 4, 'tracking', 0),
	(13, 4, 'tracking', 0),
	(14, 4, 'tracking', 0),
	(15, 4, 'tracking', 0),
	(0, 5, 'frozen', 0),
	(1, 5, 'frozen', 0),
	(2, 5, 'frozen', 0),
	(3, 5, 'frozen', 0),
	(4, 5, 'frozen', 0),
	(5, 5, 'frozen', 0),
	(6, 5, 'frozen', 0),
	(7, 5, 'frozen', 0);

INSERT INTO sharding.marks OVERRIDING SYSTEM VALUE VALUES
	(12, '0', 1),
	(11, '2', 2),
	(9, '4', 3),
	(13, '5', 4),
	(10, '9', 5);

INSERT INTO sharding.store VALUES
	(true, 1, 'xxhash+tags/16');

INSERT INTO sharding.tables VALUES
	('public.lines', 'buyer'),
	('public.orders', 'user_id'),
	('public.users', 'id');

SELECT pg_catalog.setval('sharding.marks_version_seq', 5, true);

ALTER TABLE ONLY public.orders
    ADD CONSTRAINT orders_pkey PRIMARY KEY (id);

ALTER TABLE ONLY public.users
    ADD CONSTRAINT users_pkey PRIMARY KEY (id);

ALTER TABLE ONLY sharding.fences
    ADD CONSTRAINT fences_pkey PRIMARY KEY (slot);

ALTER TABLE ONLY sharding.marks
    ADD CONSTRAINT marks_pkey PRIMARY KEY (slot, version);

ALTER TABLE ONLY sharding.store
    ADD CONSTRAINT store_pkey PRIMARY KEY (single);

ALTER TABLE ONLY sharding.tables
    ADD CONSTRAINT tables_pkey PRIMARY KEY (name);

CREATE INDEX lines_order_id_idx ON public.lines USING btree (order_id);

CREATE INDEX lines_sharding_slot_buyer_idx ON public.lines USING btree (sharding_slot, ((buyer)::text) COLLATE "C");

CREATE INDEX orders_sharding_slot_user_id_idx ON public.orders USING btree (sharding_slot, ((user_id)::text) COLLATE "C");

CREATE INDEX users_sharding_slot_id_idx ON public.users USING btree (sharding_slot, ((id)::text) COLLATE "C");

CREATE TRIGGER sharding_new AFTER INSERT OR UPDATE ON public.lines FOR EACH ROW WHEN ((concat(new.sharding_slot, (' '::text || ((new.buyer)::text COLLATE "C"))) <> NULLIF(current_setting('sharding.pass'::text, true), ''::text))) EXECUTE FUNCTION sharding.track('buyer', 'new');

ALTER TABLE public.lines ENABLE ALWAYS TRIGGER sharding_new;

CREATE TRIGGER sharding_new AFTER INSERT OR UPDATE ON public.orders FOR EACH ROW WHEN ((concat(new.sharding_slot, (' '::text || ((new.user_id)::text COLLATE "C"))) <> NULLIF(current_setting('sharding.pass'::text, true), ''::text))) EXECUTE FUNCTION sharding.track('user_id', 'new');

ALTER TABLE public.orders ENABLE ALWAYS TRIGGER sharding_new;

CREATE TRIGGER sharding_new AFTER INSERT OR UPDATE ON public.users FOR EACH ROW WHEN ((concat(new.sharding_slot, (' '::text || ((new.id)::text COLLATE "C"))) <> NULLIF(current_setting('sharding.pass'::text, true), ''::text))) EXECUTE FUNCTION sharding.track('id', 'new');

ALTER TABLE public.users ENABLE ALWAYS TRIGGER sharding_new;

CREATE TRIGGER sharding_old AFTER DELETE OR UPDATE ON public.lines FOR EACH ROW WHEN ((concat(old.sharding_slot, (' '::text || ((old.buyer)::text COLLATE "C"))) <> NULLIF(current_setting('sharding.pass'::text, true), ''::text))) EXECUTE FUNCTION sharding.track('buyer', 'old');

ALTER TABLE public.lines ENABLE ALWAYS TRIGGER sharding_old;

CREATE TRIGGER sharding_old AFTER DELETE OR UPDATE ON public.orders FOR EACH ROW WHEN ((concat(old.sharding_slot, (' '::text || ((old.user_id)::text COLLATE "C"))) <> NULLIF(current_setting('sharding.pass'::text, true), ''::text))) EXECUTE FUNCTION sharding.track('user_id', 'old');

ALTER TABLE public.orders ENABLE ALWAYS TRIGGER sharding_old;

CREATE TRIGGER sharding_old AFTER DELETE OR UPDATE ON public.users FOR EACH ROW WHEN ((concat(old.sharding_slot, (' '::text || ((old.id)::text COLLATE "C"))) <> NULLIF(current_setting('sharding.pass'::text, true), ''::text))) EXECUTE FUNCTION sharding.track('id', 'old');

ALTER TABLE public.users ENABLE ALWAYS TRIGGER sharding_old;

ALTER TABLE ONLY public.lines
    ADD CONSTRAINT lines_order_id_fkey FOREIGN KEY (order_id) REFERENCES public.orders(id) ON DELETE CASCADE;

ALTER TABLE ONLY public.orders
    ADD CONSTRAINT orders_user_id_fkey FOREIGN KEY (user_id) REFERENCES public.users(id);


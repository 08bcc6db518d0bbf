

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
    row_epoch    bigint;
    settled      boolean;
    unused       text; -- an assignment is much cheaper than PERFORM
BEGIN
    -- The lock must come before the snapshot of the SELECT, which is why they are two statements.
    unused := pg_advisory_xact_lock_shared(1936224868, call_slot);
    SELECT s.scheme, f.state, CASE f.by_row WHEN f.epoch THEN f.epoch END, f.xmax = 0 INTO known_scheme, slot_state, row_epoch, settled
    FROM sharding.store s LEFT JOIN sharding.fences f ON f.slot = call_slot;

    IF known_scheme <> call_scheme THEN
        unused := sharding.refuse_scheme(known_scheme, call_scheme);
    ELSIF slot_state IS NULL OR slot_state NOT IN ('serving', 'tracking') THEN
        RAISE 'slot % is %', call_slot, coalesce(slot_state, 'unfenced') USING ERRCODE = 'SH001';
    END IF;

    -- Here the snapshot is older than the lock. A reader's fence and rows are of one instant all the same.
    IF NOT settled AND current_setting('transaction_isolation') IN ('repeatable read', 'serializable')
        AND current_setting('transaction_read_only') = 'off' THEN
        unused := sharding.confirm(call_slot);
    END IF;

    -- The triggers let a row by, without a call, if its slot and key equal the pass.
    unused := set_config('sharding.slot', call_slot::text, true);
    IF slot_state = 'serving' THEN
        unused := set_config('sharding.pass', call_slot || ' ' || call_key, true);
    ELSE
        unused := set_config('sharding.pass', 'none', true) || set_config('sharding.key', call_key, true)
            || set_config('sharding.tracking', coalesce(row_epoch, 0)::text, true);
    END IF;
END $$;

CREATE FUNCTION sharding.admit_unguarded(relation regclass, row_slot integer) RETURNS bigint
    LANGUAGE plpgsql
    AS $$
DECLARE
    known  record;
    unused text;
BEGIN
    FOR announcement IN REVERSE -2..-3 LOOP
        unused := pg_advisory_xact_lock_shared(1936224868, announcement);
        SELECT s.is_strict AND current_setting('sharding.maintenance', true) IS DISTINCT FROM 'on' AS is_strict,
            s.format > 1 AND s.scheme IS NOT NULL AS enforced, coalesce(f.state, 'unfenced') AS state,
            CASE f.by_row WHEN f.epoch THEN f.epoch ELSE 0 END AS row_epoch, f.xmax = 0 AS settled
        INTO known FROM sharding.store s LEFT JOIN sharding.fences f ON f.slot = row_slot;
        EXIT WHEN known.state IS DISTINCT FROM 'tracking';
    END LOOP;

    IF known.is_strict THEN
        RAISE 'table % may be changed only in a guarded call', relation USING ERRCODE = 'SH004';
    ELSIF row_slot IS NULL THEN -- the table has yet to be adopted
        RETURN NULL;
    -- In format 1 the writer may be the first release's mover, importing or purging.
    ELSIF known.state = 'frozen' OR known.enforced AND known.state NOT IN ('serving', 'tracking') THEN
        RAISE 'a row of % is in slot %, which is % here', relation, row_slot, known.state
            USING ERRCODE = 'SH004', HINT = 'Make the change on the node that owns the key, or in a guarded call.';
    END IF;
    IF NOT known.settled AND current_setting('transaction_isolation') IN ('repeatable read', 'serializable') THEN
        unused := sharding.confirm(row_slot);
    END IF;
    RETURN CASE known.state WHEN 'tracking' THEN known.row_epoch END;
END $$;

CREATE FUNCTION sharding.admit_view(call_scheme text, call_slots integer[]) RETURNS void
    LANGUAGE plpgsql STABLE
    AS $$
DECLARE
    known_scheme text := (SELECT scheme FROM sharding.store);
BEGIN
    IF known_scheme <> call_scheme THEN
        PERFORM sharding.refuse_scheme(known_scheme, call_scheme);
    ELSIF (SELECT count(*) FROM sharding.fences
           WHERE slot = ANY (call_slots) AND state IN ('serving', 'tracking')) < cardinality(call_slots) THEN
        RAISE 'not every slot is served here' USING ERRCODE = 'SH001';
    END IF;
END $$;

CREATE FUNCTION sharding.check_row(relation regclass, row_slot integer, row_key text, label_kept boolean) RETURNS void
    LANGUAGE plpgsql STABLE
    AS $_$
DECLARE
    call_slot integer := current_setting('sharding.slot');
    pass      text := current_setting('sharding.pass');
    call_key  text := CASE pass WHEN 'none' THEN current_setting('sharding.key') ELSE substr(pass, strpos(pass, ' ') + 1) END;
BEGIN
    IF row_key = call_key AND row_slot = call_slot THEN
        RETURN;
    ELSIF row_key IS NULL OR sharding.hashed(row_key) <> sharding.hashed(call_key) OR row_slot <> call_slot
        AND NOT (label_kept AND pass <> 'none' AND EXISTS (SELECT FROM sharding.store WHERE scheme ~ '#[0-9]+$')) THEN
        RAISE 'a call for key % in slot % changed a row of % with key % in slot %',
            quote_literal(call_key), call_slot, relation, quote_nullable(row_key), row_slot USING ERRCODE = 'SH003';
    END IF;
END $_$;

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

CREATE FUNCTION sharding.identity(relation oid, OUT columns name[], OUT is_unique boolean) RETURNS record
    LANGUAGE plpgsql STABLE
    AS $$
BEGIN
    SELECT array_agg(attname ORDER BY attname) INTO columns
    FROM pg_index JOIN pg_attribute ON attrelid = relation AND attnum = ANY (indkey[0:indnkeyatts - 1])
    WHERE indrelid = relation AND indisunique AND indisvalid AND indpred IS NULL AND indexprs IS NULL
    GROUP BY indexrelid, indisprimary HAVING bool_and(attnotnull) ORDER BY indisprimary DESC, indexrelid LIMIT 1;
    is_unique := FOUND;
    IF NOT is_unique THEN
        columns := ARRAY(SELECT attname FROM pg_attribute
            WHERE attrelid = relation AND attnum > 0 AND NOT attisdropped AND attgenerated = '' ORDER BY attname);
    END IF;
END $$;

CREATE FUNCTION sharding.mark(row_slot integer, row_key text) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    IF current_setting('sharding.marked', true) IS DISTINCT FROM row_slot || ' ' || row_key THEN
        INSERT INTO sharding.marks (slot, key) VALUES (row_slot, row_key);
        PERFORM set_config('sharding.marked', row_slot || ' ' || row_key, true);
    END IF;
END $$;

CREATE FUNCTION sharding.ordered(value date) RETURNS text
    LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE
    AS $$
BEGIN
    RETURN to_char(least(greatest(value::timestamp, '0001-01-01'), '9999-12-31 23:59:59.999999'), 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"');
END $$;

CREATE FUNCTION sharding.ordered(value bigint) RETURNS text
    LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE
    AS $$
BEGIN
    RETURN CASE WHEN value >= 0 THEN lpad(value::text, 20, '0')
        ELSE '-' || lpad((value + 10000000000000000000)::text, 19, '0') END;
END $$;

CREATE FUNCTION sharding.ordered(value timestamp without time zone) RETURNS text
    LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE
    AS $$
BEGIN
    RETURN to_char(least(greatest(value, '0001-01-01'), '9999-12-31 23:59:59.999999'), 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"');
END $$;

CREATE FUNCTION sharding.ordered(value timestamp with time zone) RETURNS text
    LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE
    AS $$
BEGIN
    RETURN to_char(least(greatest(value AT TIME ZONE 'UTC', '0001-01-01'), '9999-12-31 23:59:59.999999'), 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"');
END $$;

CREATE FUNCTION sharding.record_change(relation oid, old_row record, old_epoch bigint, new_row record, new_epoch bigint) RETURNS void
    LANGUAGE plpgsql
    SET "DateStyle" TO 'ISO, YMD'
    SET "IntervalStyle" TO 'postgres'
    SET "TimeZone" TO 'UTC'
    SET extra_float_digits TO '3'
    SET bytea_output TO 'hex'
    SET lc_monetary TO 'C'
    AS $_$
DECLARE
    known        record := sharding.identity(relation);
    old_values   text[];
    new_values   text[];
    old_identity text;
    new_identity text;
    printing     text := 'CASE num_nulls(($%1$s).%2$I) WHEN 0 THEN concat(($%1$s).%2$I) END COLLATE "C"';
BEGIN
    FOR i IN 1..cardinality(known.columns) LOOP
        old_values[i] := format(printing, 1, known.columns[i]);
        new_values[i] := format(printing, 2, known.columns[i]);
    END LOOP;
    EXECUTE format('SELECT ARRAY[%s]::text, ARRAY[%s]::text', array_to_string(old_values, ', '), array_to_string(new_values, ', '))
    INTO old_identity, new_identity USING old_row, new_row;

    IF old_epoch > 0 AND NOT (known.is_unique AND old_identity = new_identity AND old_epoch IS NOT DISTINCT FROM new_epoch) THEN
        INSERT INTO sharding.changes (slot, epoch, relation, identity, added) VALUES (old_row.sharding_slot, old_epoch, relation, old_identity, false);
    END IF;
    IF new_epoch > 0 THEN
        INSERT INTO sharding.changes (slot, epoch, relation, identity, added) VALUES (new_row.sharding_slot, new_epoch, relation, new_identity, true);
    END IF;
END $_$;

CREATE FUNCTION sharding.refuse_scheme(known_scheme text, call_scheme text) RETURNS void
    LANGUAGE plpgsql STABLE
    AS $_$
BEGIN
    RAISE 'the database has scheme %, not %', known_scheme, call_scheme USING ERRCODE =
        CASE regexp_replace(known_scheme, '#[0-9]*$', '') WHEN regexp_replace(call_scheme, '#[0-9]*$', '') THEN 'SH001' ELSE 'SH002' END;
END $_$;

CREATE FUNCTION sharding.report(keys text[], calls_each real) RETURNS void
    LANGUAGE sql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
    DELETE FROM sharding.calls WHERE ctid = ANY (ARRAY(SELECT ctid FROM sharding.calls
        WHERE reported < now() - interval '1 minute' ORDER BY reported LIMIT 256 FOR UPDATE SKIP LOCKED));
    INSERT INTO sharding.calls (key, calls) SELECT key, count(*) * calls_each FROM unnest(keys) key GROUP BY key;
$$;

CREATE FUNCTION sharding.stray(row_slot integer, row_key anyelement) RETURNS boolean
    LANGUAGE plpgsql STABLE
    AS $$
BEGIN
    RETURN CASE current_setting('sharding.pass', true)
        WHEN 'mover' THEN false WHEN concat(row_slot, ' ' || row_key::text COLLATE "C") THEN row_key IS NULL ELSE true END;
END $$;

CREATE FUNCTION sharding.track() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $_$
DECLARE
    guarded   boolean := coalesce(current_setting('sharding.slot', true), '') <> '';
    checking  boolean := TG_OP = 'UPDATE' AND TG_ARGV[1] = 'old';
    same_slot boolean := TG_OP = 'UPDATE' AND OLD.sharding_slot IS NOT DISTINCT FROM NEW.sharding_slot;
    -- As sharding.admit_unguarded returns them.
    old_epoch bigint;
    new_epoch bigint;
    old_key   text;
    new_key   text;
    root      oid;
    key_query text;
    unused    text;
BEGIN
    IF guarded THEN
        new_epoch := CASE current_setting('sharding.pass') WHEN 'none' THEN concat('0', current_setting('sharding.tracking', true)) END;
        old_epoch := new_epoch;
    ELSIF NOT checking THEN
        old_epoch := CASE WHEN TG_OP <> 'INSERT' THEN sharding.admit_unguarded(TG_RELID, OLD.sharding_slot) END;
        new_epoch := CASE WHEN same_slot THEN old_epoch WHEN TG_OP <> 'DELETE' THEN sharding.admit_unguarded(TG_RELID, NEW.sharding_slot) END;
        IF old_epoch IS NULL AND new_epoch IS NULL THEN
            RETURN NULL;
        END IF;
    END IF;

    -- Anyone may put this function on a table, so it trusts only those that were set up.
    SELECT t.name, format(CASE WHEN t.ordered THEN 'SELECT sharding.ordered(($1).%1$I), sharding.ordered(($2).%1$I)'
        ELSE 'SELECT ($1).%1$I::text, ($2).%1$I::text' END, t.key)
    INTO root, key_query FROM sharding.tables t WHERE t.name = coalesce(pg_partition_root(TG_RELID), TG_RELID);
    IF NOT FOUND THEN
        RAISE 'table % is not set up for sharding', TG_RELID::regclass USING ERRCODE = 'SH004';
    END IF;
    -- A version that does not exist has no type, so the other stands in for it.
    IF TG_OP = 'INSERT' THEN
        OLD := NEW;
        old_epoch := NULL;
    ELSIF TG_OP = 'DELETE' THEN
        NEW := OLD;
        new_epoch := NULL;
    END IF;
    EXECUTE key_query INTO old_key, new_key USING OLD, NEW;

    IF guarded THEN
        unused := CASE WHEN TG_OP <> 'INSERT' THEN sharding.check_row(TG_RELID, OLD.sharding_slot, old_key, true) END;
        unused := CASE WHEN TG_OP <> 'DELETE' THEN sharding.check_row(TG_RELID, NEW.sharding_slot, new_key, same_slot) END;
    ELSIF same_slot AND NEW.sharding_slot IS NOT NULL AND old_key IS DISTINCT FROM new_key THEN
        IF sharding.hashed(old_key) IS DISTINCT FROM sharding.hashed(new_key) THEN
            RAISE 'the key of a row of % cannot change from % to %', TG_RELID::regclass, quote_nullable(old_key), quote_nullable(new_key)
                USING ERRCODE = 'SH003', HINT = 'The row would stay in the slot of its old key. Insert a new row, and delete this one.';
        END IF;
    END IF;

    IF NOT checking THEN
        unused := CASE WHEN old_epoch IS NOT NULL THEN sharding.mark(OLD.sharding_slot, old_key) END;
        unused := CASE WHEN new_epoch IS NOT NULL THEN sharding.mark(NEW.sharding_slot, new_key) END;
        unused := CASE WHEN old_epoch > 0 OR new_epoch > 0 THEN sharding.record_change(root, OLD, old_epoch, NEW, new_epoch) END;
    END IF;
    RETURN NULL;
END $_$;

CREATE FUNCTION sharding.truncating() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
BEGIN
    PERFORM pg_advisory_xact_lock_shared(1936224868, -2);
    IF current_setting('transaction_isolation') IN ('repeatable read', 'serializable') THEN
        PERFORM sharding.confirm(slot) FROM sharding.fences WHERE NOT xmax = 0;
    END IF;
    IF (SELECT is_strict FROM sharding.store) AND current_setting('sharding.maintenance', true) IS DISTINCT FROM 'on' THEN
        RAISE 'table % may be changed only in a guarded call', TG_RELID::regclass USING ERRCODE = 'SH004';
    ELSIF EXISTS (SELECT FROM sharding.fences WHERE state IN ('importing', 'tracking', 'frozen')) THEN
        RAISE 'table % cannot be truncated during a move', TG_RELID::regclass USING ERRCODE = 'SH004';
    END IF;
    RETURN NULL;
END $$;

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

CREATE UNLOGGED TABLE sharding.calls (
    reported timestamp with time zone DEFAULT now() NOT NULL,
    key text NOT NULL COLLATE pg_catalog."C",
    calls real NOT NULL
);

CREATE TABLE sharding.changes (
    slot integer NOT NULL,
    epoch bigint NOT NULL,
    id bigint NOT NULL,
    xid xid8 DEFAULT pg_current_xact_id() NOT NULL,
    relation oid,
    identity text COLLATE pg_catalog."C",
    added boolean
);

ALTER TABLE sharding.changes ALTER COLUMN id ADD GENERATED BY DEFAULT AS IDENTITY (
    SEQUENCE NAME sharding.changes_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);

CREATE TABLE sharding.declared (
    schema name NOT NULL,
    name name NOT NULL,
    kind text NOT NULL,
    key name NOT NULL,
    ordered boolean NOT NULL,
    found regclass NOT NULL,
    CONSTRAINT declared_kind_check CHECK ((kind = ANY (ARRAY['sharded'::text, 'reference'::text, 'local'::text])))
);

CREATE TABLE sharding.fences (
    slot integer NOT NULL,
    epoch bigint DEFAULT 0 NOT NULL,
    state text DEFAULT 'unfenced'::text NOT NULL,
    batch bigint DEFAULT 0 NOT NULL,
    scheme text,
    by_row bigint,
    copied text,
    CONSTRAINT fences_state_check CHECK ((state = ANY (ARRAY['unfenced'::text, 'importing'::text, 'tracking'::text, 'frozen'::text, 'serving'::text, 'gone'::text])))
)
WITH (fillfactor='45');

CREATE TABLE sharding.marks (
    slot integer NOT NULL,
    key text NOT NULL COLLATE pg_catalog."C",
    version bigint NOT NULL,
    xid xid8 DEFAULT pg_current_xact_id()
);

ALTER TABLE sharding.marks ALTER COLUMN version ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME sharding.marks_version_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);

CREATE TABLE sharding.migrations (
    name text NOT NULL,
    digest text NOT NULL,
    state text NOT NULL,
    next_slot integer DEFAULT 0 NOT NULL,
    found jsonb DEFAULT '{}'::jsonb NOT NULL,
    CONSTRAINT migrations_state_check CHECK ((state = ANY (ARRAY['started'::text, 'applied'::text, 'finished'::text])))
);

CREATE TABLE sharding.remainders (
    node text NOT NULL,
    remainder integer NOT NULL
);

CREATE TABLE sharding.store (
    single boolean DEFAULT true NOT NULL,
    format integer NOT NULL,
    scheme text,
    upgraded timestamp with time zone,
    is_strict boolean DEFAULT false NOT NULL,
    CONSTRAINT store_single_check CHECK (single)
);

CREATE TABLE sharding.tables (
    name regclass NOT NULL,
    key name NOT NULL,
    ordered boolean DEFAULT false NOT NULL
);

INSERT INTO public.lines VALUES
	(1, 1, 'copied', 4),
	(3, 3, 'copied', 4),
	(6, 6, 'copied', 7),
	(7, 7, 'copied', 7),
	(8, 8, 'copied', 4),
	(10, 10, 'copied', 7),
	(11, 11, 'copied', 2),
	(0, 0, 'copied', 12),
	(2, 2, 'copied', 11),
	(4, 4, 'copied', 9),
	(5, 5, 'copied', 13),
	(9, 9, 'copied', 10);

INSERT INTO public.orders VALUES
	(1, 1, 4),
	(3, 3, 4),
	(6, 6, 7),
	(7, 7, 7),
	(8, 8, 4),
	(10, 10, 7),
	(11, 11, 2),
	(0, 0, 12),
	(2, 2, 11),
	(4, 4, 9),
	(5, 5, 13),
	(9, 9, 10);

INSERT INTO public.users VALUES
	(1, 4),
	(3, 4),
	(6, 7),
	(7, 7),
	(8, 4),
	(10, 7),
	(11, 2),
	(0, 12),
	(2, 11),
	(4, 9),
	(5, 13),
	(9, 10);

INSERT INTO sharding.declared VALUES
	('public', 'lines', 'sharded', 'buyer', false, 'public.lines'),
	('public', 'orders', 'sharded', 'user_id', false, 'public.orders'),
	('public', 'users', 'sharded', 'id', false, 'public.users');

INSERT INTO sharding.fences VALUES
	(9, 5, 'importing', 0, 'xxhash+tags/16', NULL, NULL),
	(10, 5, 'importing', 0, 'xxhash+tags/16', NULL, NULL),
	(11, 5, 'importing', 0, 'xxhash+tags/16', NULL, NULL),
	(12, 5, 'importing', 0, 'xxhash+tags/16', NULL, NULL),
	(13, 5, 'importing', 0, 'xxhash+tags/16', NULL, NULL),
	(14, 5, 'importing', 0, 'xxhash+tags/16', NULL, NULL),
	(15, 5, 'importing', 0, 'xxhash+tags/16', NULL, NULL),
	(8, 5, 'importing', 1, 'xxhash+tags/16', NULL, '764:766:764'),
	(0, 4, 'frozen', 0, 'xxhash+tags/16', NULL, NULL),
	(1, 4, 'frozen', 0, 'xxhash+tags/16', NULL, NULL),
	(2, 4, 'frozen', 0, 'xxhash+tags/16', NULL, NULL),
	(3, 4, 'frozen', 0, 'xxhash+tags/16', NULL, NULL),
	(4, 4, 'frozen', 0, 'xxhash+tags/16', NULL, NULL),
	(5, 4, 'frozen', 0, 'xxhash+tags/16', NULL, NULL),
	(6, 4, 'frozen', 0, 'xxhash+tags/16', NULL, NULL),
	(7, 4, 'frozen', 0, 'xxhash+tags/16', NULL, NULL);

INSERT INTO sharding.store VALUES
	(true, 2, 'xxhash+tags/16', '2026-12-26 09:22:42.601545+00', false);

INSERT INTO sharding.tables VALUES
	('public.lines', 'buyer', false),
	('public.orders', 'user_id', false),
	('public.users', 'id', false);

SELECT pg_catalog.setval('sharding.changes_id_seq', 1, false);

SELECT pg_catalog.setval('sharding.marks_version_seq', 1, false);

ALTER TABLE ONLY public.orders
    ADD CONSTRAINT orders_pkey PRIMARY KEY (id);

ALTER TABLE ONLY public.users
    ADD CONSTRAINT users_pkey PRIMARY KEY (id);

ALTER TABLE ONLY sharding.changes
    ADD CONSTRAINT changes_pkey PRIMARY KEY (slot, epoch, id);

ALTER TABLE ONLY sharding.declared
    ADD CONSTRAINT declared_pkey PRIMARY KEY (schema, name);

ALTER TABLE ONLY sharding.fences
    ADD CONSTRAINT fences_pkey PRIMARY KEY (slot);

ALTER TABLE ONLY sharding.marks
    ADD CONSTRAINT marks_pkey PRIMARY KEY (slot, version);

ALTER TABLE ONLY sharding.migrations
    ADD CONSTRAINT migrations_pkey PRIMARY KEY (name);

ALTER TABLE ONLY sharding.remainders
    ADD CONSTRAINT remainders_pkey PRIMARY KEY (node);

ALTER TABLE ONLY sharding.remainders
    ADD CONSTRAINT remainders_remainder_key UNIQUE (remainder);

ALTER TABLE ONLY sharding.store
    ADD CONSTRAINT store_pkey PRIMARY KEY (single);

ALTER TABLE ONLY sharding.tables
    ADD CONSTRAINT tables_pkey PRIMARY KEY (name);

CREATE INDEX lines_order_id_idx ON public.lines USING btree (order_id);

CREATE INDEX lines_sharding_slot_buyer_idx ON public.lines USING btree (sharding_slot, ((buyer)::text) COLLATE "C");

CREATE INDEX orders_sharding_slot_user_id_idx ON public.orders USING btree (sharding_slot, ((user_id)::text) COLLATE "C");

CREATE INDEX users_sharding_slot_id_idx ON public.users USING btree (sharding_slot, ((id)::text) COLLATE "C");

CREATE INDEX calls_reported ON sharding.calls USING btree (reported);

CREATE TRIGGER sharding_new AFTER INSERT OR UPDATE ON public.lines FOR EACH ROW WHEN (sharding.stray(new.sharding_slot, new.buyer)) EXECUTE FUNCTION sharding.track('buyer', 'new');

ALTER TABLE public.lines ENABLE ALWAYS TRIGGER sharding_new;

CREATE TRIGGER sharding_new AFTER INSERT OR UPDATE ON public.orders FOR EACH ROW WHEN (sharding.stray(new.sharding_slot, new.user_id)) EXECUTE FUNCTION sharding.track('user_id', 'new');

ALTER TABLE public.orders ENABLE ALWAYS TRIGGER sharding_new;

CREATE TRIGGER sharding_new AFTER INSERT OR UPDATE ON public.users FOR EACH ROW WHEN (sharding.stray(new.sharding_slot, new.id)) EXECUTE FUNCTION sharding.track('id', 'new');

ALTER TABLE public.users ENABLE ALWAYS TRIGGER sharding_new;

CREATE TRIGGER sharding_old AFTER DELETE OR UPDATE OF sharding_slot, buyer ON public.lines FOR EACH ROW WHEN (sharding.stray(old.sharding_slot, old.buyer)) EXECUTE FUNCTION sharding.track('buyer', 'old');

ALTER TABLE public.lines ENABLE ALWAYS TRIGGER sharding_old;

CREATE TRIGGER sharding_old AFTER DELETE OR UPDATE OF sharding_slot, user_id ON public.orders FOR EACH ROW WHEN (sharding.stray(old.sharding_slot, old.user_id)) EXECUTE FUNCTION sharding.track('user_id', 'old');

ALTER TABLE public.orders ENABLE ALWAYS TRIGGER sharding_old;

CREATE TRIGGER sharding_old AFTER DELETE OR UPDATE OF sharding_slot, id ON public.users FOR EACH ROW WHEN (sharding.stray(old.sharding_slot, old.id)) EXECUTE FUNCTION sharding.track('id', 'old');

ALTER TABLE public.users ENABLE ALWAYS TRIGGER sharding_old;

CREATE TRIGGER sharding_truncate BEFORE TRUNCATE ON public.lines FOR EACH STATEMENT EXECUTE FUNCTION sharding.truncating();

ALTER TABLE public.lines ENABLE ALWAYS TRIGGER sharding_truncate;

CREATE TRIGGER sharding_truncate BEFORE TRUNCATE ON public.orders FOR EACH STATEMENT EXECUTE FUNCTION sharding.truncating();

ALTER TABLE public.orders ENABLE ALWAYS TRIGGER sharding_truncate;

CREATE TRIGGER sharding_truncate BEFORE TRUNCATE ON public.users FOR EACH STATEMENT EXECUTE FUNCTION sharding.truncating();

ALTER TABLE public.users ENABLE ALWAYS TRIGGER sharding_truncate;

ALTER TABLE ONLY public.lines
    ADD CONSTRAINT lines_order_id_fkey FOREIGN KEY (order_id) REFERENCES public.orders(id) ON DELETE CASCADE;

ALTER TABLE ONLY public.orders
    ADD CONSTRAINT orders_user_id_fkey FOREIGN KEY (user_id) REFERENCES public.users(id);


-- What the triggers on a sharded table run. They run as the schema's owner, so
-- that a writer needs no rights here, whichever role it has taken.

-- The part of a key that is hashed.
CREATE OR REPLACE FUNCTION sharding.hashed(key text) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT coalesce(substring(key FROM '^[^{]*[{]([^}]+)[}]'), key) FROM sharding.store WHERE scheme LIKE '%+tags/%'
    UNION ALL
    SELECT key FROM sharding.store WHERE scheme NOT LIKE '%+tags/%'
$$;

-- The keys of an ordered table: keys.IntText and keys.TimeText. Indexes hold them.
-- None calls another, since the writer's role may be unable to see this schema.
CREATE OR REPLACE FUNCTION sharding.ordered(value bigint) RETURNS text
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE AS $$
BEGIN
    RETURN CASE WHEN value >= 0 THEN lpad(value::text, 20, '0')
        ELSE '-' || lpad((value + 10000000000000000000)::text, 19, '0') END;
END $$;

CREATE OR REPLACE FUNCTION sharding.ordered(value timestamp) RETURNS text
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE AS $$
BEGIN
    RETURN to_char(least(greatest(value, '0001-01-01'), '9999-12-31 23:59:59.999999'), 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"');
END $$;

CREATE OR REPLACE FUNCTION sharding.ordered(value timestamptz) RETURNS text
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE AS $$
BEGIN
    RETURN to_char(least(greatest(value AT TIME ZONE 'UTC', '0001-01-01'), '9999-12-31 23:59:59.999999'), 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"');
END $$;

CREATE OR REPLACE FUNCTION sharding.ordered(value date) RETURNS text
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE AS $$
BEGIN
    RETURN to_char(least(greatest(value::timestamp, '0001-01-01'), '9999-12-31 23:59:59.999999'), 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"');
END $$;

-- The triggers' condition: the row's slot and key are not the transaction's pass,
-- nor is that the mover's. PostgreSQL parses a condition anew for each statement,
-- which costs more than this call.
CREATE OR REPLACE FUNCTION sharding.stray(row_slot integer, row_key anyelement) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN CASE current_setting('sharding.pass', true)
        WHEN 'mover' THEN false WHEN concat(row_slot, ' ' || row_key::text COLLATE "C") THEN row_key IS NULL ELSE true END;
END $$;

-- The columns that tell a table's rows apart: those of its primary key, or of a
-- unique index that could be one. If there is none it is all of them, and rows may be equal.
CREATE OR REPLACE FUNCTION sharding.identity(relation oid, OUT columns name[], OUT is_unique boolean)
LANGUAGE plpgsql STABLE AS $$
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

-- Records the versions of a changed row whose epochs are above zero. The settings
-- are the mover's, so that its values are printed alike in every session.
CREATE OR REPLACE FUNCTION sharding.record_change(relation oid, old_row record, old_epoch bigint, new_row record, new_epoch bigint)
RETURNS void LANGUAGE plpgsql SET datestyle = 'ISO, YMD' SET intervalstyle = 'postgres' SET timezone = 'UTC'
    SET extra_float_digits = 3 SET bytea_output = 'hex' SET lc_monetary = 'C' AS $$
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
END $$;

-- Marks a key, once for a run of its rows.
CREATE OR REPLACE FUNCTION sharding.mark(row_slot integer, row_key text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('sharding.marked', true) IS DISTINCT FROM row_slot || ' ' || row_key THEN
        INSERT INTO sharding.marks (slot, key) VALUES (row_slot, row_key);
        PERFORM set_config('sharding.marked', row_slot || ' ' || row_key, true);
    END IF;
END $$;

-- Refuses a row that is not the guarded call's own. After a cut, and until it is
-- relabelled, a row of the call's key may still bear its former slot.
CREATE OR REPLACE FUNCTION sharding.check_row(relation regclass, row_slot integer, row_key text, label_kept boolean) RETURNS void
LANGUAGE plpgsql STABLE AS $$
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
END $$;

-- Refuses a change that the guard or the fences forbid, and marks one that is
-- being moved. Its second argument says which version of the row fired it. An
-- update may fire both, and then 'old' only checks.
CREATE OR REPLACE FUNCTION sharding.track() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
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
END $$;

-- Refuses TRUNCATE during a move, which could not carry it over.
CREATE OR REPLACE FUNCTION sharding.truncating() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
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

-- Every writer needs these,
-- even where new functions are not public by default. None reveals a row.
GRANT EXECUTE ON FUNCTION sharding.stray, sharding.identity, sharding.refuse_scheme, sharding.report,
    sharding.ordered(bigint), sharding.ordered(timestamp), sharding.ordered(timestamptz), sharding.ordered(date) TO PUBLIC;

-- What the triggers on the user's tables run. They run as the schema's owner, so
-- that a writer needs no rights here, whichever role it has taken.

-- The key whose rows need no trigger: the call's, or none while that is being moved. Null,
-- outside a call, lets every row by. A trigger's condition is planned anew for each
-- statement, so IMMUTABLE has this called once for a statement rather than for each row.
CREATE OR REPLACE FUNCTION sharding.passing() RETURNS text
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RETURN CASE WHEN current_setting('sharding.call', true) LIKE 'k_s%' AND current_setting('sharding.call', true) NOT LIKE 'kg%' THEN substr(current_setting('sharding.call'), 14)
        WHEN current_setting('sharding.call', true) LIKE 'k%' THEN E'\x01 no key passes' END;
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

-- Records the versions of a row that an operation has changed. The settings
-- are the mover's, so that its values are printed alike in every session.
CREATE OR REPLACE FUNCTION sharding.note_change(relation oid, operation text, old_row record, new_row record, row_slot integer, row_epoch bigint)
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

    IF operation = 'DELETE' OR operation = 'UPDATE' AND NOT (known.is_unique AND old_identity = new_identity) THEN
        INSERT INTO sharding.changes (slot, epoch, relation, identity, added) VALUES (row_slot, row_epoch, relation, old_identity, false);
    END IF;
    IF operation <> 'DELETE' THEN
        INSERT INTO sharding.changes (slot, epoch, relation, identity, added) VALUES (row_slot, row_epoch, relation, new_identity, true);
    END IF;
END $$;

-- Marks a key, once for a run of its rows, and lists it in case it is new.
CREATE OR REPLACE FUNCTION sharding.note_key(row_key text, row_slot integer, row_epoch bigint) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('sharding.noted', true) IS DISTINCT FROM '=' || row_key THEN
        INSERT INTO sharding.marks (slot, key) VALUES (row_slot, row_key);
        INSERT INTO sharding.moving SELECT row_epoch, 0, row_key, ARRAY[row_key]
        WHERE NOT EXISTS (SELECT FROM sharding.moving WHERE (epoch, run, last) = (row_epoch, 0, row_key COLLATE "C"));
        PERFORM set_config('sharding.noted', '=' || row_key, true);
    END IF;
END $$;

-- Refuses a row that is not the call's own, and records one that is being moved. Outside
-- a call it is fired only by a change of key, which would leave the row on the wrong node.
CREATE OR REPLACE FUNCTION sharding.watch() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET jit = off AS $$
DECLARE
    call     text := coalesce(current_setting('sharding.call', true), '');
    keyed    boolean := call LIKE 'k%';
    declared record;
    own_key  text COLLATE "C";
    old_key  text COLLATE "C";
    new_key  text COLLATE "C";
    row_key  text COLLATE "C";
    unused   text;
BEGIN
    IF call LIKE 'kg%' THEN
        RAISE 'table % is sharded', TG_RELID::regclass USING ERRCODE = 'SH010';
    END IF;
    -- Anyone may put this function on a table, so it trusts only those that were set up.
    SELECT d.found AS root, d.adopted, d.hash_tags AND (SELECT scheme LIKE '%+tags/%' FROM sharding.store WHERE single) AS tagged,
        format(CASE WHEN d.ordered THEN 'SELECT sharding.ordered(($1).%1$I), sharding.ordered(($2).%1$I)' ELSE 'SELECT ($1).%1$I::text, ($2).%1$I::text' END, d.key) AS query
    INTO declared FROM sharding.declarations d WHERE d.found = coalesce(pg_partition_root(TG_RELID), TG_RELID) AND d.kind = 'sharded';
    -- A table that was adopted because it was empty may still have writers that know nothing of sharding.
    IF NOT keyed AND (declared.adopted IS NOT true OR (SELECT strict_mode IS NULL FROM sharding.store WHERE single)) THEN
        RETURN NULL;
    ELSIF declared.root IS NULL THEN
        RAISE 'table % is not set up for sharding', TG_RELID::regclass USING ERRCODE = 'SH004';
    END IF;
    -- A version that does not exist has no type, so the other stands in for it.
    IF TG_OP = 'INSERT' THEN
        OLD := NEW;
    ELSIF TG_OP = 'DELETE' THEN
        NEW := OLD;
    END IF;
    EXECUTE declared.query INTO old_key, new_key USING OLD, NEW;

    own_key := CASE WHEN keyed THEN substr(call, 14) ELSE old_key END;
    FOREACH row_key IN ARRAY ARRAY[old_key, new_key] LOOP
        CONTINUE WHEN row_key = own_key OR declared.tagged AND sharding.tag(row_key) = sharding.tag(own_key);
        IF keyed THEN
            RAISE 'a call for key % changed a row of % with key %', quote_literal(own_key), TG_RELID::regclass, quote_nullable(row_key) USING ERRCODE = 'SH003';
        END IF;
        RAISE 'the key of a row of % cannot change from % to %', TG_RELID::regclass, quote_nullable(old_key), quote_nullable(new_key)
            USING ERRCODE = 'SH003', HINT = 'The row would stay on the node of its old key. Insert a new row, and delete this one.';
    END LOOP;

    IF call LIKE 'k_t%' AND TG_NAME <> 'sharding_rekey' THEN
        DECLARE
            row_slot  integer := substr(call, 4, 10);
            row_epoch bigint := current_setting('sharding.epoch');
        BEGIN
            unused := sharding.note_key(old_key, row_slot, row_epoch);
            unused := CASE WHEN new_key <> old_key THEN sharding.note_key(new_key, row_slot, row_epoch) END;
            unused := sharding.note_change(declared.root, TG_OP, OLD, NEW, row_slot, row_epoch);
        END;
    END IF;
    RETURN NULL;
END $$;

-- Judges a statement that no call has admitted, and TRUNCATE. Its argument says whether the
-- table has been adopted, which an old snapshot might not show.
--
-- Such a statement does not know its slots, so no move could carry it over. It
-- waits until the node has no move, and then holds lock -2, which the next one waits for.
CREATE OR REPLACE FUNCTION sharding.screen() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    call       text := coalesce(current_setting('sharding.call', true), '');
    is_adopted boolean := TG_ARGV[0];
    snapshot   boolean := current_setting('transaction_isolation') IN ('repeatable read', 'serializable');
BEGIN
    IF call = 'm' THEN
        RETURN NULL;
    ELSIF call = 'w' AND TG_OP = 'INSERT' AND is_adopted THEN
        RAISE 'a new row of % must be checked against its key', TG_RELID::regclass USING ERRCODE = 'SH009';
    ELSIF call = 'w' AND TG_OP <> 'TRUNCATE' THEN
        RETURN NULL;
    ELSIF call ~ '^[kw]' THEN
        RAISE 'TRUNCATE would erase other keys'' rows of %; use DELETE, or a migration', TG_RELID::regclass USING ERRCODE = 'SH006';
    ELSIF current_setting('sharding.maintenance', true) IS DISTINCT FROM 'on'
        AND (SELECT strict_mode AND adopted = is_adopted FROM sharding.store) THEN
        RAISE 'table % may be changed only in a guarded call', TG_RELID::regclass
            USING ERRCODE = 'SH004', HINT = 'To make a fix by hand, first SET sharding.maintenance = on.';
    END IF;
    WHILE is_adopted AND current_setting('sharding.screened', true) IS DISTINCT FROM 'on' LOOP
        BEGIN -- a block that fails lets go of its locks
            PERFORM pg_advisory_xact_lock_shared(1936224868, -2);
            IF EXISTS (SELECT FROM sharding.moves) THEN
                RAISE SQLSTATE 'SH000';
            END IF;
            PERFORM set_config('sharding.screened', 'on', true);
        EXCEPTION WHEN SQLSTATE 'SH000' THEN
            IF snapshot THEN
                RAISE 'table % cannot be changed by hand during a move', TG_RELID::regclass USING ERRCODE = 'serialization_failure';
            END IF;
            PERFORM pg_sleep(0.05);
        END;
        IF snapshot THEN -- it is older than the lock, and each new fence changes this row
            BEGIN
                PERFORM FROM sharding.store WHERE NOT xmax = 0 FOR SHARE;
                RAISE SQLSTATE 'SH000';
            EXCEPTION WHEN SQLSTATE 'SH000' THEN NULL;
            END;
        END IF;
    END LOOP;
    RETURN NULL;
END $$;

-- Refuses a call's write to a table that is not sharded, which would reach only one node.
CREATE OR REPLACE FUNCTION sharding.refuse() RETURNS trigger
LANGUAGE plpgsql AS $$
BEGIN
    RAISE 'table % is %', TG_RELID::regclass, CASE TG_NAME
        WHEN 'sharding_reference' THEN 'a reference table; change it on every node, with WriteReference or shardctl exec'
        WHEN 'sharding_local' THEN 'shared by the node''s keys; use DELETE, or truncate it in a migration'
        ELSE 'not declared; declare it, with Setup or shardctl declare' END USING ERRCODE = 'SH006';
END $$;

-- Every writer and mover needs these, even where new functions are not public by default. Neither reveals a row.
GRANT EXECUTE ON FUNCTION sharding.passing, sharding.identity TO PUBLIC;

-- What keeps global tables and calls for a key apart, and has a move carry rows that have no key.

-- The tables that a move carries. One with an empty key is global.
CREATE OR REPLACE FUNCTION sharding.carried()
RETURNS TABLE (found regclass, key name, ordered boolean, adopted boolean, hash_tags boolean) LANGUAGE sql STABLE AS $$
    SELECT found, key, ordered, adopted, hash_tags FROM sharding.declarations WHERE kind IN ('sharded', 'global')
    UNION ALL SELECT own, '', false, true, false FROM unnest('{sharding.claims,sharding.counters}'::regclass[]) own
$$;

-- Policies call these two. As IMMUTABLE they run when a statement is planned, and so refuse it even if the
-- table is empty. A call with no key has a search path of its own, so it never shares a plan with another kind.
CREATE OR REPLACE FUNCTION sharding.require_key() RETURNS boolean
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
BEGIN
    IF starts_with(current_setting('sharding.call', true), 'kg') THEN
        RAISE 'the statement uses a sharded table' USING ERRCODE = 'SH010';
    END IF;
    RETURN true;
END $$;

CREATE OR REPLACE FUNCTION sharding.refuse_key(relation regclass, call text) RETURNS boolean
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
BEGIN
    IF coalesce(call, current_setting('sharding.call', true), '') !~ '^(kg|m|$)' THEN
        RAISE 'table % is global; use it in a statement of its own, with no key', relation USING ERRCODE = 'SH006';
    END IF;
    RETURN true;
END $$;

-- Is sharding.watch for a global table, whose rows move with key 0.
CREATE OR REPLACE FUNCTION sharding.watch_global() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET jit = off AS $$
DECLARE
    call text := current_setting('sharding.call');
    root regclass := coalesce(pg_partition_root(TG_RELID), TG_RELID);
BEGIN
    IF NOT EXISTS (SELECT FROM sharding.carried() t WHERE t.found = root AND t.key = '') THEN -- anyone may put this function on a table
        RAISE 'table % is not set up for sharding', root USING ERRCODE = 'SH004';
    END IF;
    IF TG_OP = 'INSERT' THEN
        OLD := NEW;
    ELSIF TG_OP = 'DELETE' THEN
        NEW := OLD;
    END IF;
    PERFORM sharding.refuse_key(root, call);
    PERFORM sharding.note_key('0', slot, epoch), sharding.note_change(root, TG_OP, OLD, NEW, slot, epoch)
    FROM (SELECT substr(call, 4, 10)::integer, current_setting('sharding.epoch')::bigint) move (slot, epoch);
    RETURN NULL;
END $$;

DO $$
DECLARE
    own text;
BEGIN
    FOREACH own IN ARRAY '{claims,counters}'::text[] LOOP
        EXECUTE format('DROP TRIGGER IF EXISTS sharding_row ON sharding.%1$I;
            CREATE TRIGGER sharding_row AFTER INSERT OR UPDATE OR DELETE ON sharding.%1$I FOR EACH ROW
                WHEN (starts_with(current_setting(''sharding.call'', true), ''kgt'')) EXECUTE FUNCTION sharding.watch_global();
            ALTER TABLE sharding.%1$I ENABLE ALWAYS TRIGGER sharding_row', own);
    END LOOP;
END $$;

-- Fails unless the node has a slot's latest rows, and returns its fence. It takes no lock.
CREATE OR REPLACE FUNCTION sharding.require_slot(call_scheme text, call_slot integer, even_frozen boolean, OUT state text, OUT epoch bigint)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    own_scheme text;
BEGIN
    SELECT s.scheme, f.state, f.epoch INTO own_scheme, state, epoch FROM sharding.store s LEFT JOIN sharding.fences f ON f.slot = call_slot;
    IF own_scheme <> call_scheme THEN
        RAISE 'the database has scheme %, not %', own_scheme, call_scheme USING ERRCODE =
            CASE regexp_replace(own_scheme, '#[0-9]*$', '') WHEN regexp_replace(call_scheme, '#[0-9]*$', '') THEN 'SH001' ELSE 'SH002' END;
    ELSIF (state IN ('serving', 'tracking') OR even_frozen AND state = 'frozen') IS NOT true THEN
        RAISE 'slot % is %', call_slot, coalesce(state, 'unfenced') USING ERRCODE = 'SH001';
    END IF;
END $$;

-- Admits a transaction that uses only the claims and the counters. One that is escorted
-- works for another in the same slot, which a freeze is waiting for.
CREATE OR REPLACE FUNCTION sharding.enter_aside(call_scheme text, call_slot integer, escorted boolean) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock_shared(1936224868, call_slot);
    PERFORM set_config('sharding.epoch', epoch::text, true),
        set_config('sharding.call', CASE state WHEN 'serving' THEN 'kgs' ELSE 'kgt' END || lpad(call_slot::text, 10, '0'), true)
    FROM sharding.require_slot(call_scheme, call_slot, escorted);
END $$;

-- Finds the declaration that a label, TABLE or SCHEMA.TABLE, means.
CREATE OR REPLACE FUNCTION sharding.labelled(label text) RETURNS regclass
LANGUAGE sql STABLE AS $$
    SELECT found FROM sharding.declarations WHERE kind = 'sharded' AND label IN (name, schema || '.' || name)
    ORDER BY pg_table_is_visible(found) DESC, schema LIMIT 1
$$;

-- Gives out a key for a table, or else the query whose greatest result over all nodes it needs as lowest.
-- It also takes each value from the key's sequence, so that the column's default cannot repeat it.
CREATE OR REPLACE FUNCTION sharding.next_id(relation regclass, lowest bigint, OUT id bigint, OUT query text)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    t       record;
    highest bigint;
    drawn   bigint;
BEGIN
    SELECT format('%I.%I', d.schema, d.name) AS name, d.key, d.adopted, (SELECT seqrelid::regclass FROM pg_sequence WHERE seqincrement > 0 AND seqrelid = coalesce(
            (SELECT min(refobjid) FROM pg_attrdef f JOIN pg_depend ON (classid, objid, refclassid) = ('pg_attrdef'::regclass, f.oid, 'pg_class'::regclass)
                WHERE (adrelid, adnum) = (attrelid, attnum) AND refobjid <> attrelid),
            pg_get_serial_sequence(relation::text, d.key)::regclass)) AS sequence
    INTO t FROM sharding.declarations d JOIN pg_attribute ON (attrelid, attname) = (d.found, d.key) JOIN pg_type y ON y.oid = atttypid
    WHERE d.found = relation AND typcategory = 'N';
    IF NOT FOUND THEN
        RETURN;
    END IF;
    query := format('SELECT max(%I)::bigint FROM %s', t.key, relation);
    IF lowest IS NULL AND NOT EXISTS (SELECT FROM sharding.counters WHERE name = t.name) THEN
        RETURN;
    ELSIF NOT t.adopted AND t.sequence IS NULL THEN -- the application may still be choosing keys by itself
        EXECUTE query INTO highest;
    END IF;
    INSERT INTO sharding.counters AS c VALUES (t.name, greatest(lowest, highest, 0) + 1)
    ON CONFLICT (name) DO UPDATE SET last = greatest(c.last + 1, excluded.last) RETURNING last INTO id;

    drawn := nextval(t.sequence);
    IF drawn < id - 100000 THEN -- setval could undo the draws of others, so it stops well short
        PERFORM setval(t.sequence, id - 50000);
    END IF;
    WHILE drawn < id LOOP
        drawn := nextval(t.sequence);
    END LOOP;
    IF drawn > id THEN
        UPDATE sharding.counters SET last = drawn WHERE name = t.name RETURNING last INTO id;
    END IF;
END $$;

GRANT EXECUTE ON FUNCTION sharding.carried, sharding.require_key, sharding.refuse_key, sharding.require_slot,
    sharding.enter_aside, sharding.labelled, sharding.next_id TO PUBLIC;

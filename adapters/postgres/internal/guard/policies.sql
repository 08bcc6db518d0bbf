-- What the policies on a confined table call. None names another, since the
-- caller's role may be unable to see this schema.
--
-- The first two are marked IMMUTABLE so that the planner calls them, once, and drops the
-- branches that do not apply. That is sound in a policy alone: PostgreSQL plans again
-- whenever the role or the table's policies change.

CREATE OR REPLACE FUNCTION sharding.standing_in() RETURNS boolean
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
BEGIN
    RETURN starts_with(current_user, 'sharding_call_');
END $$;

-- Reports whether the current role would see every row, were it not for confinement:
-- the table has no row security of its own, or the role stands in for one that passes by that.
CREATE OR REPLACE FUNCTION sharding.unrestricted(relation regclass) RETURNS boolean
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_catalog.pg_policy WHERE polrelid = relation AND polname NOT IN ('sharding_open', 'sharding_key')) THEN
        RETURN true;
    END IF;
    RETURN current_user ~ '^sharding_(call|read)_' AND EXISTS (SELECT FROM pg_catalog.pg_roles r, pg_catalog.pg_class c
        WHERE rolname = substr(current_user, 15)::name AND c.oid = relation
            AND (rolsuper OR rolbypassrls OR NOT relforcerowsecurity AND pg_has_role(r.oid, relowner, 'USAGE')));
END $$;

-- The part of a key that a layout with hash tags hashes.
CREATE OR REPLACE FUNCTION sharding.tag(key text) RETURNS text
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE AS $$
BEGIN
    RETURN coalesce(substring(key COLLATE "C" FROM '^[^{]*[{]([^}]+)[}]'), key);
END $$;

-- Reports whether a key is listed by a move whose slots admit no call.
CREATE OR REPLACE FUNCTION sharding.hidden(key text) RETURNS boolean
LANGUAGE plpgsql STABLE PARALLEL SAFE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM sharding.moves m, generate_series(0, (SELECT max(run) FROM sharding.moving WHERE epoch = m.epoch)) each_run,
            LATERAL (SELECT keys FROM sharding.moving WHERE epoch = m.epoch AND run = each_run AND last >= key COLLATE "C" ORDER BY last LIMIT 1) page
        WHERE m.hidden AND key COLLATE "C" = ANY (page.keys));
END $$;

-- The keys of an ordered table: keys.IntText and keys.TimeText.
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

GRANT EXECUTE ON FUNCTION sharding.standing_in, sharding.unrestricted, sharding.tag, sharding.hidden,
    sharding.ordered(bigint), sharding.ordered(timestamp), sharding.ordered(timestamptz), sharding.ordered(date) TO PUBLIC;

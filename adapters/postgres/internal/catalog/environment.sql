-- Describes what a database has besides its schema, as a JSON object: see type Environment. $1 has the settings that can change an answer.
WITH here AS (
    SELECT d.oid, datdba, datacl, to_jsonb(d) AS fields FROM pg_database d WHERE datname = current_database()
), logins AS MATERIALIZED ( -- those that make calls, other than the owner's
    SELECT r.oid, rolname FROM pg_roles r, pg_namespace n JOIN pg_class c ON relnamespace = n.oid
    WHERE (nspname, relname) = ('sharding', 'fences') AND rolcanlogin AND NOT rolsuper AND has_table_privilege(r.oid, c.oid, 'SELECT')
        AND NOT EXISTS (SELECT FROM pg_roles a WHERE a.rolname = 'pg_read_all_data' AND pg_has_role(r.oid, a.oid, 'USAGE')
            AND NOT pg_has_role(r.oid, nspowner, 'USAGE'))
), stored AS (
    SELECT DISTINCT ON (setrole, lower(name)) setrole, name, substr(setting, length(name) + 2) AS value
    FROM here, pg_db_role_setting, unnest(setconfig) setting, split_part(setting, '=', 1) name
    WHERE setdatabase IN (0, here.oid) AND (setrole = 0 OR setrole IN (SELECT oid FROM logins) OR pg_get_userbyid(setrole) = session_user)
    ORDER BY setrole, lower(name), setdatabase DESC
)
SELECT json_build_object(
    'Name', current_database(),
    'Locale', json_build_object('Encoding', current_setting('server_encoding'), 'Collate', fields ->> 'datcollate', 'Ctype', fields ->> 'datctype',
        'Provider', coalesce(fields ->> 'datlocprovider', 'c'), 'Name', coalesce(fields ->> 'datlocale', fields ->> 'daticulocale'), 'Rules', fields ->> 'daticurules'),
    'Settings', ARRAY(
        SELECT json_build_object('Role', CASE WHEN setrole <> 0 THEN pg_get_userbyid(setrole) END, 'Name', lower(name), 'Value', value) FROM stored
        UNION ALL
        SELECT json_build_object('Name', lower(name), 'Value', reset_val,
            'Masked', lower(name) IN (SELECT lower(name) FROM stored WHERE pg_get_userbyid(setrole) = session_user)) FROM pg_settings
        WHERE lower(name) = ANY ($1::text[]) AND lower(name) NOT IN (SELECT lower(name) FROM stored WHERE setrole = 0)),
    'Grants', ARRAY(SELECT json_build_object('Privilege', privilege_type, 'Role', CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
        FROM aclexplode(coalesce(datacl, acldefault('d', datdba))) WHERE grantee = 0 OR EXISTS (SELECT FROM logins WHERE pg_has_role(logins.oid, grantee, 'USAGE'))),
    'Logins', ARRAY(SELECT rolname FROM logins ORDER BY 1),
    'LargeObjects', EXISTS (TABLE pg_largeobject_metadata),
    'Consumed', EXISTS (SELECT FROM pg_replication_slots WHERE datoid = here.oid))
FROM here

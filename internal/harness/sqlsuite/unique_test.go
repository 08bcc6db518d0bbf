package sqlsuite

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql"
)

const logins = `CREATE TABLE logins (org bigint NOT NULL, email varchar(40), visits int NOT NULL DEFAULT 0, CONSTRAINT one_email UNIQUE (email));
	CREATE INDEX logins_by_org ON logins (org);
	ALTER TABLE logins ADD id {serial} PRIMARY KEY;
	INSERT INTO logins (org, email) VALUES (1, 'old')`

var loginTable = shardsql.Table{Name: "logins", Key: "org", Unique: []string{"email"}}

func signUp(key, email string) string {
	return fmt.Sprintf(`INSERT INTO logins (org, email) VALUES (%s, '%s')`, key, email)
}

func (h host) isDuplicate(err error) bool {
	return slices.Contains([]string{"23505", "1062"}, h.code(err))
}

func (c *cluster) keyOf(db *sql.DB, email string) string {
	c.Helper()
	key, err := shardsql.KeyOf(c.Context(), db, "logins.email", email)
	if err != nil {
		assert.ErrorIs(c, err, sql.ErrNoRows)
	}
	return key
}

func TestAValueIsUniqueAcrossNodes(t *testing.T) {
	onAll(t, func(h host) {
		c := h.shop(logins, loginTable)
		db := c.open("")
		own, near, far := c.trio()
		for i, r := range c.routes()[:3] {
			email := fmt.Sprint("ada", i)
			require.NoError(c, second(c.call(r, own, signUp(own, email))), r.name)
			for _, rival := range []string{near, far} {
				err := second(c.call(r, rival, signUp(rival, email)))
				require.True(c, c.isDuplicate(err), "%s: %v", r.name, err)
				assert.ErrorContains(c, err, "one_email")
			}
			assert.Equal(c, own, c.keyOf(db, email))
			c.do(own, `UPDATE logins SET email = concat(email, '.net') WHERE email = '`+email+`'`)
			assert.Empty(c, c.keyOf(db, email))
			require.NoError(c, second(c.call(r, far, signUp(far, email))), "nobody has it")
			assert.True(c, c.isDuplicate(second(c.call(r, far, `UPDATE logins SET email = concat(email, '.net') WHERE email = '`+email+`'`))))
			assert.Equal(c, []string{far, own}, []string{c.keyOf(db, email), c.keyOf(db, email+".net")})
		}
		assert.Equal(c, "1", c.keyOf(db, "old"))
		for _, key := range []string{own, far} {
			c.do(key, `INSERT INTO logins (org) VALUES (`+key+`)`) // nulls differ
		}

		adapters := c.routes()[3]
		assert.ErrorContains(c, second(c.call(adapters, own, signUp(own, "bob"))), "OpenDB")
		assert.NoError(c, second(c.call(adapters, own, `UPDATE logins SET visits = 1, email = email`)))
		assert.True(c, c.isDuplicate(second(shardsql.ExecAll(c.Context(), db, `UPDATE logins SET email = 'same' WHERE email IS NULL`))))
		assert.Len(c, c.all(`SELECT org FROM logins WHERE email = 'same'`), 1)
		assert.ErrorIs(c, second(shardsql.KeyOf(c.Context(), db, "logins.visits", 1)), migrate.ErrInvalid)
		c.assertSound()
	})
}

func TestARivalWaitsForTheFirstSignUp(t *testing.T) {
	onAll(t, func(h host) {
		c := h.shop(logins, loginTable)
		db := c.open("")
		own, _, far := c.trio()
		for _, ending := range []string{"commit", "rollback", "crash"} {
			ctx, crash := context.WithCancel(shardsql.WithKey(c.Context(), own))
			tx := must(db.BeginTx(ctx, nil))
			must(tx.Exec(signUp(own, ending)))
			rival := make(chan error, 1)
			go func() { rival <- second(shardsql.For(db, far).Exec(signUp(far, ending))) }()
			select {
			case err := <-rival:
				require.Fail(c, "the rival did not wait", "%v", err)
			case <-time.After(200 * time.Millisecond):
			}
			winner := far
			switch ending {
			case "commit":
				require.NoError(c, tx.Commit())
				winner = own
			case "rollback":
				require.NoError(c, tx.Rollback())
			}
			crash()
			err := <-rival
			assert.True(c, winner == own && c.isDuplicate(err) || winner == far && err == nil, "%s: %v", ending, err)
			assert.Equal(c, winner, c.keyOf(db, ending))
		}
	})
}

// raceToSignUp reports whether key won the address, at a step of a move.
func (c *cluster) raceToSignUp(ctx context.Context, db *sql.DB, s step, key, email string, begun func(), commits bool) bool {
	ctx = shardsql.WithKey(ctx, key)
	tx, err := db.BeginTx(ctx, nil)
	if !assert.NoError(c, err, s) {
		return false
	}
	begun()
	if _, err = tx.ExecContext(ctx, signUp(key, email)); !commits {
		return false
	}
	if err == nil {
		err = tx.Commit()
	}
	assert.True(c, err == nil || c.isDuplicate(err) || c.code(err) == "1213", "%s: %v", s, err) // InnoDB may find the waiters deadlocked
	return err == nil
}

func TestOneSignUpWinsDuringMoves(t *testing.T) {
	onBoth(t, func(h host) {
		c := h.shop(logins, loginTable)
		db, races := c.open(""), 0
		race := func(s step) {
			races++
			email, winners := fmt.Sprint("name", races), make(chan string, len(tenants))
			var group sync.WaitGroup
			for i := range 6 {
				group.Go(func() {
					key := tenants[(races+3*i)%len(tenants)]
					ctx, crash := context.WithCancel(c.Context())
					defer crash()
					begun := func() {
						if i == 0 { // somewhere between its row and its claim
							time.AfterFunc(time.Duration(races%8)*time.Millisecond/2, crash)
						}
					}
					if c.raceToSignUp(ctx, db, s, key, email, begun, i >= 3) {
						winners <- key
					}
				})
			}
			group.Wait()
			if assert.Len(c, winners, 1, s) {
				assert.Equal(c, <-winners, c.keyOf(db, email), s)
			}
		}
		c.during(func() { c.spread("c", "d").multiply() }, race)
		assert.Len(c, c.all(`SELECT email FROM logins`), races+1)
		c.assertSound()
	})
}

func TestExistingValuesAreClaimedAndAudited(t *testing.T) {
	onBoth(t, func(h host) {
		c := h.shop(logins, shardsql.Table{Name: "logins", Key: "org", Distinct: []string{"email"}})
		ctx, db := c.Context(), c.open("")
		own, _, far := c.trio()
		c.do(own, signUp(own, "twice"))
		c.do(far, signUp(far, "twice"))
		for _, id := range []string{"a", "b"} {
			c.on(id).declare(loginTable)
		}
		assert.Equal(c, "1", c.keyOf(db, "old"), "it asks every node meanwhile")
		assert.Equal(c, migrate.RemedyClaim, c.obstacle(c.problems(), "one_email").Remedy)
		require.ErrorContains(c, c.claimUnique(ctx, c.mover), "one_email")
		require.ErrorContains(c, c.trySpread("a"), "one_email")
		c.do(far, `DELETE FROM logins WHERE email = 'twice'`)
		require.NoError(c, c.claimUnique(ctx, c.mover))
		c.assertSound()

		for _, id := range []string{"a", "b"} {
			key := c.keysOn(id)[0]
			require.ErrorContains(c, c.on(id).byHand(signUp(key, id)), "OpenDB")
			require.NoError(c, c.on(id).byHand(`UPDATE logins SET visits = 1`))
			require.NoError(c, c.store(id).SetStrict(ctx, false))
			c.on(id).exec(signUp(key, id))
			require.NoError(c, c.store(id).SetStrict(ctx, true))
			c.obstacle(must(c.mover.Verify(ctx)), "one_email")
			require.NoError(c, c.claimUnique(ctx, c.mover))
			assert.Equal(c, key, c.keyOf(db, id))
		}
		require.NoError(c, c.backfill(ctx, c.mover, "domain", `UPDATE logins SET email = concat(email, '.org')`))
		assert.Equal(c, own, c.keyOf(db, "twice.org"))
		c.assertSound()

		unknown := loginTable
		unknown.Unique = []string{"visits"}
		assert.ErrorIs(c, c.setup(ctx, c.on("a").url(), unknown), c.errSchema)
	})
}

func TestEqualIsWhatPostgresIndexesFindEqual(t *testing.T) {
	on(t, func(h host) {
		c := h.shop(`CREATE EXTENSION citext; CREATE COLLATION blind (provider = icu, locale = 'und-u-ks-level1', deterministic = false);
			CREATE TABLE things (org bigint NOT NULL, id {serial} PRIMARY KEY, "Mail" text, ci citext UNIQUE, icu text COLLATE blind UNIQUE, n numeric UNIQUE,
				f float8 UNIQUE, at timestamptz UNIQUE, pad char(5) UNIQUE, raw bytea UNIQUE, slug text, gone boolean, a int, b int, UNIQUE (a, b));
			CREATE INDEX ON things (org);
			CREATE UNIQUE INDEX folded ON things (lower("Mail")); CREATE UNIQUE INDEX live ON things (slug) WHERE NOT gone`,
			shardsql.Table{Name: "things", Key: "org", Unique: []string{"folded", "ci", "icu", "n", "f", "at", "pad", "raw", "slug", "things_a_b_key"}})
		db := c.open("")
		own, _, far := c.trio()
		insert := func(key, columns, values string) error {
			var id int
			return shardsql.For(db, key).QueryRow(`INSERT INTO things (org, ` + columns + `) VALUES (` + key + `, ` + values + `) RETURNING id`).Scan(&id)
		}
		for _, tc := range [][4]string{
			{`"Mail"`, `'Ada'`, `'ADA'`, `'Ida'`}, {`ci`, `'Ada'`, `'ADA'`, `'Ida'`}, {`icu`, `'Zoë'`, `'zoe'`, `'zoo'`},
			{`n`, `1.0`, `1.00`, `10`}, {`f`, `0`, `'-0'`, `1`}, {`pad`, `'a'`, `'a  '`, `' a'`}, {`raw`, `'\x41'`, `'A'`, `'a'`},
			{`at`, `'2020-01-01 01:00+01'`, `'2020-01-01 00:00Z'`, `'2020-01-01 00:00:00.000001Z'`},
			{`slug, gone`, `'x', false`, `'x', false`, `'x', true`}, {`a, b`, `1, 23`, `1, 23`, `12, 3`},
		} {
			require.NoError(c, insert(own, tc[0], tc[1]), tc)
			err := insert(far, tc[0], tc[2])
			assert.True(c, c.isDuplicate(err), "%s: %v", tc, err)
			assert.NoError(c, insert(far, tc[0], tc[3]), tc)
		}
		assert.True(c, c.isDuplicate(second(shardsql.For(db, far).Exec(`UPDATE things SET gone = false`))), "a row enters the index")
		for index, value := range map[string]any{"folded": "aDa", "ci": "aDa", "icu": "ZOE", "n": 1, "slug": "x", "raw": []byte("A")} {
			key, err := shardsql.KeyOf(c.Context(), db, "things."+index, value)
			assert.NoError(c, err, index)
			assert.Equal(c, own, key, index)
		}
		require.NoError(c, c.change("rename", `ALTER TABLE things RENAME "Mail" TO mail; ALTER TABLE things ALTER slug TYPE varchar(9); ALTER TABLE things DROP raw`))
		assert.True(c, c.isDuplicate(insert(far, `mail`, `'ada'`)))
		c.assertSound()
	}, postgreSQL)
}

func TestPostgresClaimsThroughSavepointsAndDeferredTriggers(t *testing.T) {
	on(t, func(h host) {
		c := h.shop(logins+`; CREATE FUNCTION enrol() RETURNS trigger LANGUAGE plpgsql AS
				'BEGIN INSERT INTO logins (org, email) VALUES (NEW.org, NEW.note); RETURN NULL; END';
			CREATE CONSTRAINT TRIGGER enrol AFTER UPDATE OF note ON events INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION enrol()`, loginTable)
		db := c.open("")
		own, _, far := c.trio()
		c.do(own, `UPDATE events SET note = 'late'`)
		assert.True(c, c.isDuplicate(second(shardsql.For(db, far).Exec(`UPDATE events SET note = 'late'`))))

		tx := must(shardsql.For(db, far).Begin())
		must(tx.Exec(`SAVEPOINT first`))
		assert.True(c, c.isDuplicate(second(tx.Exec(signUp(far, "late")))))
		must(tx.Exec(`ROLLBACK TO first`))
		require.Error(c, second(tx.Exec(signUp(far, "kept")+`; SAVEPOINT second; SELECT 1 / 0`)))
		must(tx.Exec(`ROLLBACK TO second`))
		require.NoError(c, tx.Commit())
		assert.Equal(c, []string{own, far}, []string{c.keyOf(db, "late"), c.keyOf(db, "kept")})
		c.assertSound()
	}, postgreSQL)
}

func TestPostgresCommitsNoValueBeforeItIsClaimed(t *testing.T) {
	on(t, func(h host) {
		c := h.shop(logins, loginTable)
		db := c.open("")
		own, _, far := c.trio()
		c.do(own, signUp(own, "ada"))
		assert.ErrorIs(c, second(shardsql.For(db, far).Exec(signUp(far, "ada")+`; COMMIT`)), migrate.ErrInvalid)
		tx := must(shardsql.For(db, far).Begin())
		assert.ErrorIs(c, second(tx.Exec(signUp(far, "ada")+`; END`)), migrate.ErrInvalid)
		require.NoError(c, tx.Commit())
		c.expectAcross([]string{own}, `SELECT org FROM logins WHERE email = 'ada'`)
	}, postgreSQL)
}

func TestPostgresTakesNoHiddenValueForFree(t *testing.T) {
	on(t, func(h host) {
		c := h.shop(logins+`; ALTER TABLE logins ENABLE ROW LEVEL SECURITY; CREATE POLICY tenant ON logins USING (org::text = current_setting('app.org', true))`, loginTable)
		own, _, far := c.trio()
		c.do(own, signUp(own, "ada"))
		h.administer(`CREATE ROLE bound_owner`) // as the owner is under forced row security
		for _, id := range []string{"a", "b"} {
			c.on(id).exec(`GRANT USAGE ON SCHEMA sharding TO bound_owner; GRANT SELECT ON logins TO bound_owner; ALTER FUNCTION sharding.holds OWNER TO bound_owner`)
		}
		assert.ErrorContains(c, second(shardsql.For(c.open(""), far).Exec(signUp(far, "ada"))), "BYPASSRLS")
		c.expectAcross([]string{own}, `SELECT org FROM logins WHERE email = 'ada'`)
	}, postgreSQL)
}

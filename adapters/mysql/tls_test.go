package mysql_test

import (
	"context"
	"fmt"
	"net"
	"slices"
	"testing"

	mysqldriver "github.com/go-sql-driver/mysql"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/adapters/mysql"
	"github.com/sharding/sharding/internal/harness/testserver"
)

func TestAURLsCertificatesAreUsed(t *testing.T) {
	onBoth(t, func(h host) {
		cert, key := testserver.SelfSigned(h)
		stranger, _ := testserver.SelfSigned(h)
		h.server = h.start(h, append(slices.Clone(volatile), "--ssl-ca="+cert, "--ssl-cert="+cert, "--ssl-key="+key)...)
		d := h.create(notes).setup(notesByOrg)
		d.exec(`CREATE USER secure REQUIRE SSL; CREATE USER certified REQUIRE X509; GRANT ALL ON ` + d.name + `.* TO secure, certified`)
		for _, c := range []struct{ user, parameters, failure string }{
			{"secure", "ssl-mode=DISABLED", "denied"},
			{"secure", "ssl-mode=REQUIRED", ""},
			{"secure", "ssl-mode=PREFERRED", ""},
			{"secure", "ssl-ca=" + cert, ""},
			{"secure", "ssl-mode=VERIFY_CA&ssl-ca=" + cert, ""},
			{"secure", "ssl-mode=VERIFY_CA&ssl-ca=" + stranger, "unknown authority"},
			{"secure", "ssl-mode=VERIFY_IDENTITY", "unknown authority"},
			{"secure", "ssl-mode=always", "ssl-mode must be"},
			{"secure", "ssl-ca=" + key, "no PEM certificate"},
			{"certified", "ssl-ca=" + cert, "denied"},
			{"certified", fmt.Sprintf("ssl-ca=%s&ssl-cert=%[1]s&ssl-key=%s", cert, key), ""},
		} {
			err := d.reach(fmt.Sprintf("mysql://%s@%s/%s?%s", c.user, h.server.Addr, d.name, c.parameters))
			if c.failure == "" {
				assert.NoError(h, err, c.parameters)
			} else {
				assert.ErrorContains(h, err, c.failure, c.parameters)
			}
		}
	})
}

func TestOpenerUsesANetworkThatWasRegistered(t *testing.T) {
	onBoth(t, func(h host) {
		mysqldriver.RegisterDialContext(h.name, func(ctx context.Context, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "tcp", h.server.Addr)
		})
		d := h.create(notes).setup(notesByOrg)
		require.NoError(h, d.reach("root@"+h.name+"(instance)/"+d.name))
	})
}

// reach reads the fences through an Opener.
func (d *database) reach(dsn string) error {
	store, err := mysql.Opener(func(sharding.Node) string { return dsn }, volatileStore)(sharding.Node{})
	if err != nil {
		return err
	}
	defer store.Close()
	_, err = store.Fences(d.Context(), layoutOf("a"))
	return err
}
